"""A call as one line of a log shows it. The same call can be on many lines, in many files."""

from pathlib import PureWindowsPath
from typing import NamedTuple

from meterbook.core.events.event import UsageEvent
from meterbook.ingest.sources.fields import name


class LoggedCall(NamedTuple):
    """Among copies with one event id, the highest rank wins, and then the highest revision.

    A fork copies calls under new ids. `owner` is the session that a call was found in, and
    `parent` is the session that one was forked from. A call is a copy if its parent session has a
    call with the same `likeness`.
    """

    event: UsageEvent
    rank: int = 0
    likeness: str | None = None
    owner: str | None = None
    parent: str | None = None


def project_of(folder: str) -> str | None:
    """The folder's name. It is read as a Windows path, because that accepts both slashes."""
    return name(PureWindowsPath(folder).name)

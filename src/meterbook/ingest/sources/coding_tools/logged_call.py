"""A call as one line of a log shows it. The same call can be on many lines, in many files."""

from pathlib import PureWindowsPath
from typing import NamedTuple

from meterbook.core.events.event import UsageEvent
from meterbook.ingest.sources.fields import name


class LoggedCall(NamedTuple):
    """Of the copies with one event id, the highest rank stands, then the highest revision.

    Under another id, it is a copy of one with the same `likeness` whose `owner` is its `parent`.
    """

    event: UsageEvent
    rank: int = 0
    likeness: str | None = None
    owner: str | None = None
    parent: str | None = None


def project_of(folder: str) -> str | None:
    """A Windows path takes either slash."""
    return name(PureWindowsPath(folder).name)

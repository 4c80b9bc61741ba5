"""A call as one line of a log shows it. The same call can be on many lines, in many files."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import ClassVar, NamedTuple

from msgspec import Struct

from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.core.times import parse_time
from meterbook.ingest.sources.fields import name
from meterbook.protocols.usage import ReportedUsage

# The copies of so many calls wait to be compared. A later, fuller copy becomes a revision.
_COMPARED_MAX = 2_000


class LoggedCall(Struct, array_like=True, gc=False):
    """Among copies with one event id, the highest rank wins, and then the highest revision.

    A fork copies calls under new ids. `owner` is the session that a call was found in, and
    `parent` is the session that one was forked from. A call is a copy if its parent session has a
    call with the same `likeness`.
    """

    event: UsageEvent
    folder: str = ""
    rank: int = 0
    likeness: str | None = None
    owner: str | None = None
    parent: str | None = None
    line: int = 0
    # Whether it would count twice, if its parent's log were missing.
    may_be_copy: bool = False

    def fullness(self) -> int:
        return self.rank << 48 | (self.event.revision or 0)


class LoggedQuota(Struct):
    """What a plan had left, as the headers in which its provider says that."""

    name: str
    at_ms: int
    headers: dict[str, str]


class Plan(NamedTuple):
    """The plan that a tool is signed in to now, for the calls whose log does not say."""

    began_ms: int
    # Calls from before this may have been paid for in another way.
    certain_ms: int


class Reader(Struct):
    """Reads one log. Its fields are saved between imports, so that it can go on where it was."""

    # Raise this when old lines begin to give other usage, or a field changes. Every log is then
    # read once more.
    READING_VERSION: ClassVar[int] = 0
    # Whether a file whose name ends in .json is one document, which is read as one line.
    HAS_DOCUMENTS: ClassVar[bool] = False

    def begin(self, path: Path) -> None:
        """Is called before the first line."""

    def read(self, line: bytes) -> Iterator[LoggedCall]:
        raise NotImplementedError

    def rows(self, database: Path) -> Iterator[bytes]:
        """For a tool that keeps a database: what is new in it, as lines to `read`."""
        raise BadInput("is a database, and not a log of this tool")

    def quotas(self) -> list[LoggedQuota]:
        return []


def logged_event(
    tool: str,
    event_id: str,
    timestamp: str | int | None,
    usage: ReportedUsage,
    *,
    provider: str | None,
    model: str | None,
    session: str | None,
    response_id: str | None = None,
) -> UsageEvent:
    """Its revision grows with its usage, so the fullest copy wins in whatever order they come."""
    event = UsageEvent(
        event_id=event_id,
        revision=usage.input_tokens + usage.cache_read_input_tokens + usage.output_tokens,
        org_id=DEFAULT_ORG,
        source_id=tool,
        source=tool,
        client=tool,
        response_id=name(response_id),
        session_id=name(session),
        event_time=parse_time("timestamp", timestamp or ""),
        request_status="success",
        provider_code=name(provider),
        model=name(model),
    )
    usage.add_to(event)
    return event


def by_event(calls: Iterable[LoggedCall]) -> Iterator[list[LoggedCall]]:
    """The copies of each call, the fullest first."""
    waiting: dict[str, list[LoggedCall]] = {}
    for number, call in enumerate(calls, 1):
        waiting.setdefault(call.event.event_id, []).append(call)
        if number % _COMPARED_MAX == 0:
            older = list(islice(waiting, max(0, len(waiting) - _COMPARED_MAX // 2)))
            yield from (_fullest_first(waiting.pop(event_id)) for event_id in older)
    yield from map(_fullest_first, waiting.values())


def _fullest_first(copies: list[LoggedCall]) -> list[LoggedCall]:
    if len(copies) > 1:
        copies.sort(key=LoggedCall.fullness, reverse=True)
    return copies

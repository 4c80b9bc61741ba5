"""What is kept of an import, so that a later one can be told that it looks the same."""

from decimal import Decimal
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from meterbook.core.digests import digest64
from meterbook.core.events.event import ROW_ID_PREFIX, UsageEvent
from meterbook.core.events.usage import usage_of
from meterbook.core.money import to_micros
from meterbook.core.text import Name
from meterbook.core.times import MINUTE_MS

SAMPLES_MAX = 128
Digest = Annotated[int, Meta(ge=0, lt=2**52)]
Time = Annotated[int, Meta(ge=0, lt=2**48)]


class Summary(Struct, kw_only=True, forbid_unknown_fields=True):
    name: Name = ""
    format: Name = ""
    options: Name = ""
    file_sha256: Name = ""
    # For an export of sums: what its rows are grouped by.
    grouping: Name | None = None
    first_ms: Time = 0
    last_ms: Time = 0
    # It is a table that gives each row's id.
    has_own_ids: bool = False
    # The rows with the lowest digests of their minute and counts, each with its event id's digest.
    samples: Annotated[list[tuple[Digest, Digest]], Meta(max_length=SAMPLES_MAX)] = []


class Sampler:
    """Two files that share most of their rows share most of their samples, in any order."""

    def __init__(self) -> None:
        self._lowest: dict[int, int] = {}
        self._limit = 2**52
        self.has_own_ids = True

    def add(self, event: UsageEvent, event_ms: int) -> None:
        self.has_own_ids &= event.source == "table" and not event.event_id.startswith(ROW_ID_PREFIX)
        digest = digest64(_known_by(event, event_ms)) % 2**52
        if digest < self._limit:
            own = digest64(event.event_id) % 2**52
            self._lowest[digest] = min(own, self._lowest.get(digest, own))
            if len(self._lowest) > 2 * SAMPLES_MAX:
                self._lowest = dict(self.samples())
                self._limit = max(self._lowest) + 1

    def samples(self) -> list[tuple[int, int]]:
        return sorted(self._lowest.items())[:SAMPLES_MAX]


def _known_by(event: UsageEvent, event_ms: int) -> object:
    """What stays the same when a row is read with other options, which can change its id."""
    if event.source == "export":  # it is the same row after it has grown
        return event.event_id
    if event.input_tokens or event.output_tokens:
        return [event_ms // MINUTE_MS, event.input_tokens or 0, event.output_tokens or 0]
    usage, micros = usage_of(event), to_micros(event.billable_amount or Decimal(0))
    if usage.is_empty and not micros:  # a time alone tells nothing
        return event.event_id
    return [event_ms // MINUTE_MS, event.model, usage, micros]


class Likeness(NamedTuple):
    is_alike: bool
    # The same rows gave the same events, so none of them was booked twice.
    has_same_ids: bool


def likeness(a: Summary, b: Summary) -> Likeness:
    """Two are alike if they are the same file, or if half of the smaller one is in the other."""
    limit = min((max(s.samples)[0] for s in (a, b) if len(s.samples) == SAMPLES_MAX), default=2**52)
    ours, theirs = ({row: id_ for row, id_ in s.samples if row <= limit} for s in (a, b))
    shared = ours.keys() & theirs.keys()
    if a.has_own_ids and b.has_own_ids:
        shared = {row for row in shared if ours[row] == theirs[row]}
    is_same_file = bool(a.file_sha256) and a.file_sha256 == b.file_sha256
    is_alike = is_same_file or (bool(shared) and 2 * len(shared) >= min(len(ours), len(theirs)))
    same_ids = sum(ours[row] == theirs[row] for row in shared)
    is_read_alike = is_same_file and (a.format, a.options) == (b.format, b.options)
    return Likeness(is_alike, 2 * same_ids > len(shared) if shared else is_read_alike)

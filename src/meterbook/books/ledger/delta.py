"""What executions, requests and entries contribute to the statistics. Pure.

A change is logged as its new contribution minus its old one, so every kind of change is the
same two calls, with opposite signs.
"""

from collections.abc import Iterable, Sequence

from msgspec import structs

from meterbook.books.ledger.kinds import Split
from meterbook.core.dimensions import OUTCOMES
from meterbook.core.execution import Execution, labels_of
from meterbook.core.measures import KIND_MEASURES, MEASURES, Sums
from meterbook.core.request import (
    count_of,
    deciding,
    is_approximate,
    is_pending,
    is_unpriced,
    quality_of,
)
from meterbook.storage.appending import NOW
from meterbook.storage.ledger import Entry
from meterbook.storage.row import OF_EVERY_FIRST, rows_of_line
from meterbook.storage.transaction import Row

# The booking time and the labels.
LineKey = tuple[int, Row]

_OF_USERS = {outcome: f"user_{outcome}" for outcome in OUTCOMES}
_of_firsts: dict[object, int] = {}


class Delta:
    """Signed sums for one request, by the line of the log that each belongs on."""

    def __init__(self) -> None:
        self.lines: dict[LineKey, Sums] = {}

    def add_request(self, members: Iterable[Execution], sign: int) -> None:
        counted = [execution for execution in members if not execution.exclusion]
        if not counted:
            return
        decider, sign = deciding(counted), sign * count_of(counted)
        line = self._line(decider)
        line.requests += sign
        _add(line, decider.dimensions.outcome, sign)
        _add(line, quality_of(counted), sign)
        line.unpriced += sign * is_unpriced(counted)
        line.approximate += sign * is_approximate(counted)

        for account in dict.fromkeys([execution.dimensions.account for execution in counted]):
            own = deciding([e for e in counted if e.dimensions.account == account])
            own_line = line if own is decider else self._line(own)
            own_line.user_requests += sign
            _add(own_line, _OF_USERS[own.dimensions.outcome], sign)
            own_line.user_pending += sign * is_pending(own)

    def add_execution(
        self, execution: Execution, split: Split | None, entries: Sequence[Entry], sign: int
    ) -> None:
        if not execution.exclusion and execution.dimensions.outcome != "rejected":
            line, usage = self._line(execution), execution.usage
            line.executions += sign
            line.input_tokens += sign * usage.input_tokens
            line.cache_read_tokens += sign * usage.cache_read_tokens
            line.cache_write_tokens += sign * usage.cache_write_tokens
            line.output_tokens += sign * usage.output_tokens
            line.reasoning_tokens += sign * usage.reasoning_tokens
        if split:
            line = self._line(execution)
            for name, micros in zip(KIND_MEASURES, split.tokens, strict=False):
                _add(line, name, sign * micros)
            line.saved_micros += sign * split.saved_micros
            for unit, micros in split.units.items():
                self.lines.setdefault((NOW, labels_of(execution, unit)), Sums()).unit_micros += (
                    sign * micros
                )
        self.add_entries(execution, entries, sign)

    def add_entries(self, execution: Execution, entries: Sequence[Entry], sign: int) -> None:
        """An entry follows its execution's dimensions, but keeps its account and booking time."""
        for entry in entries:
            line = self._line(execution, entry)
            _add(line, f"{entry.kind}_micros", sign * entry.spend_delta_micros)
            line.markup_micros += sign * entry.markup_micros
            if entry.kind != "charge":
                _add(line, f"{entry.kind}s", sign)

    def add_sample(self, execution: Execution) -> None:
        line = self._line(execution)
        line.samples, line.ttft_ms, line.latency_ms = 1, execution.ttft_ms, execution.latency_ms

    def move(self, measures: Sequence[int], old: LineKey, new: LineKey) -> None:
        """Take sums, in the order of `MEASURES`, from one line to another."""
        for key, sign in ((old, -1), (new, 1)) if old != new else ():
            line = self.lines.setdefault(key, Sums())
            for name, amount in zip(MEASURES, measures, strict=True):
                _add(line, name, sign * amount)

    def _line(self, execution: Execution, entry: Entry | None = None) -> Sums:
        key = (NOW, labels_of(execution))
        if entry:
            org_id, _, *others = key[1]
            key = (entry.booked_ms, (org_id, entry.account_id, *others))
        line = self.lines.get(key)
        if line is None:
            line = self.lines[key] = Sums()
        return line


def measures_of_first(e: Execution, is_sample: bool) -> int:
    """The bits of a new single call that opens a request, as nearly all do.

    They depend on little, so they are worked out once for each case.
    """
    case = (
        e.dimensions.outcome,
        e.usage.quality,
        e.priced_by,
        is_pending(e),
        not e.doubt,
        is_sample,
    )
    if (measures := _of_firsts.get(case)) is None:
        delta = Delta()
        delta.add_request([e], 1)
        delta.add_execution(e, None, [], 1)
        if is_sample:
            delta.add_sample(e)
        (sums,) = delta.lines.values()
        (row,) = rows_of_line(structs.astuple(sums))
        measures = _of_firsts[case] = row.measures | OF_EVERY_FIRST
    return measures


def _add(line: Sums, measure: str, amount: int) -> None:
    setattr(line, measure, getattr(line, measure) + amount)

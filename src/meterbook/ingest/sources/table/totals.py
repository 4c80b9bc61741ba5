"""Holds what we read of a table against the totals that it states itself."""

import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.core.events.usage import usage_of
from meterbook.ingest.sources.records import Record
from meterbook.ingest.sources.table.mapping import COUNTS
from meterbook.ingest.sources.table.row_fields import Fields

SUMMED = (*COUNTS, "billable_amount", "request_count")
_WORDS = "(?:grand |sub ?)?totals?|sum|合计|总计"
_TOTAL_CELL = re.compile(f"(?:{_WORDS}):?", re.IGNORECASE)
_TOTAL_IN_TEXT = re.compile(
    f'(?:^|[,;|\t])[ "]*(?:{_WORDS}):?[ "]*[,;|\t]'.encode(), re.IGNORECASE | re.MULTILINE
)
_TAIL_BYTES = 4_096


def is_total_row(row: dict[str, str]) -> bool:
    return any(map(_TOTAL_CELL.fullmatch, row.values()))


def may_end_in_total(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        return _TOTAL_IN_TEXT.search(file.read()) is not None


class Tally:
    """The sums of the rows so far, for a file that may end in a row of totals."""

    def __init__(self) -> None:
        self._sums: dict[str, int | Decimal] = dict.fromkeys(SUMMED, 0)
        self._rounding = Decimal(0)

    def add(self, fields: Fields) -> None:
        for field in fields.keys() & SUMMED:
            self._sums[field] += fields[field] or 0
        self._rounding += _rounding_of(fields)

    def check(self, place: str, total: Fields) -> None:
        for field in [field for field in SUMMED if total.get(field)]:
            allowed = self._rounding + _rounding_of(total) if field == "billable_amount" else 0
            if abs(total[field] - self._sums[field]) > allowed:
                raise BadInput(
                    f"{place}: its total of {field} is {total[field]:,}, but the rows add up to "
                    f"{self._sums[field]:,}; nothing was booked"
                )


def _rounding_of(fields: Fields) -> Decimal:
    """Half a unit in an amount's last place, which is at most half a cent."""
    if (amount := fields.get("billable_amount")) is None:
        return Decimal(0)
    return Decimal(5).scaleb(min(amount.as_tuple().exponent, -2) - 1)


def check_total_column(first: Sequence[Record], unused: Sequence[str]) -> None:
    """If most rows have more tokens than we read, the rest are in the columns that we did not."""
    events = [e for _, e in first if isinstance(e, UsageEvent) and e.total_tokens]
    short = [e for e in events if (e.total_tokens or 0) > usage_of(e).total_tokens]
    if unused and 2 * len(short) > len(events):
        stated, read = short[0].total_tokens, usage_of(short[0]).total_tokens
        raise BadInput(
            f"total_tokens: a row has {stated:,}, but the counts that were read add up to "
            f"{read:,}; "
            f"give --map for the others, from {', '.join(repr(name[:40]) for name in unused[:30])}"
        )

"""The cost that the books hold, by UTC day, which is how providers bill."""

from collections.abc import Iterator, Sequence
from operator import add
from typing import NamedTuple

from meterbook.core.measures import MONEY_MEASURES
from meterbook.core.times import DAY_MS
from meterbook.storage.log.head import read_head
from meterbook.storage.log.reading import read_rows
from meterbook.storage.log.scan import Range, Scan
from meterbook.storage.log.shape import Shape, total_of_column
from meterbook.storage.transaction import Row, Transaction


class Booked(NamedTuple):
    micros: int = 0
    executions: int = 0
    unpriced: int = 0
    approximate: int = 0
    unmeasured: int = 0
    partial: int = 0

    def plus(self, other: "Booked") -> "Booked":
        return Booked(*map(add, self, other))


def by_utc_day(
    tx: Transaction, org_id: str, within: Range, by: Sequence[str]
) -> Iterator[tuple[Row, Booked]]:
    """Each key is a day's beginning, and then the values. No group is empty."""
    # A failed call with no usage cost nothing, so it explains no difference.
    unmeasured = "CASE WHEN outcome IN ('success', 'canceled') THEN unmeasured ELSE 0 END"
    sums = (
        " + ".join(MONEY_MEASURES) + " - markup_micros",
        "executions",
        "unpriced",
        "approximate",
        unmeasured,
        "partial",
    )
    shape = Shape(
        [f"occurred_ms - occurred_ms % {DAY_MS}", *by], [total_of_column(s) for s in sums]
    )
    found: dict[Row, Booked] = {}
    for row in read_rows(tx, Scan(0, read_head(tx).event_seq, [org_id], [within]), shape):
        key = tuple(row[: 1 + len(by)])
        found[key] = found.get(key, Booked()).plus(Booked(*row[1 + len(by) :]))
    return ((key, booked) for key, booked in found.items() if any(booked))

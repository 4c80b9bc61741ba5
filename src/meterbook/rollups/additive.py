"""The fold that adds lines up. Four of the five rollups are declarations over it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from meterbook.calendar import Calendar, Grain
from meterbook.db.transaction import Row, Transaction
from meterbook.log.lines import Array, Lines
from meterbook.log.scan import Basis
from meterbook.measures import LAST_USED, MONEY_MEASURES
from meterbook.rollups.rollup import FIGURES_AT, KEY_SIZE, Cut, Groups, Rollup

Vector = tuple[int, ...]

# These can sum to less than zero, so a rise in them can also bring a row to nothing.
_SIGNED = ("correction_micros", "refund_micros")


@dataclass(frozen=True)
class Additive(Rollup):
    @cached_property
    def measures(self) -> list[str]:
        """If the time of last use is among them, it is the last."""
        return self.table.columns.keys()[FIGURES_AT:]

    def measures_by(self, basis: Basis) -> Sequence[str]:
        """Only money has a booking time that means anything."""
        return MONEY_MEASURES if basis == "booked" else self.measures

    def store(self, tx: Transaction, rows: list[Row]) -> None:
        """Rows that come to nothing are removed, as a rebuild would never have made them."""
        measures = self.measures
        greatest = [LAST_USED] if LAST_USED in measures else []
        tx.accumulate(self.table, rows, [m for m in measures if m != LAST_USED], greatest)
        signed_at = [FIGURES_AT + n for n, name in enumerate(measures) if name in _SIGNED]
        suspects = [
            row[:KEY_SIZE]
            for row in rows
            if min(row[FIGURES_AT:]) < 0 or any(map(row.__getitem__, signed_at))
        ]
        tx.delete(self.table, suspects, *(self.table.c[name] == 0 for name in measures))

    def merge(self, a: Row, b: Row) -> Row | None:
        figures = combine([a[FIGURES_AT:], b[FIGURES_AT:]], LAST_USED in self.table.c)
        return (*a[:FIGURES_AT], *figures) if any(figures) else None

    def _fold(
        self, lines: Lines, calendar: Calendar, only: Basis | None
    ) -> Iterator[tuple[Cut, Grain, Groups]]:
        for basis in [only] if only else ("occurred", "booked"):
            cuts = [cut for cut in self.cuts if cut.basis == basis]
            # Most measures are zero throughout a page, and need no adding.
            live = [name for name in self.measures_by(basis) if lines.columns[name].any()]
            if not (cuts and live):
                continue
            figures = _wide_enough(np.stack([lines.columns[name] for name in live]))
            places, has_last_use = [self.measures.index(name) for name in live], LAST_USED in live
            values = {cut: lines.values(cut.columns) for cut in cuts}
            for grain in dict.fromkeys(grain for cut in cuts for grain in cut.grains):
                starts, bucket_at = lines.buckets(calendar, grain, basis)
                # First by whole label sets, which leaves each cut far less to add.
                bucket_at, labels_at, sums = _add_up(
                    bucket_at, lines.labels_at, figures, has_last_use
                )
                for cut in (cut for cut in cuts if grain in cut.grains):
                    distinct, at = values[cut]
                    buckets, which, totals = _add_up(bucket_at, at[labels_at], sums, has_last_use)
                    rows = np.zeros((len(which), len(self.measures)), totals.dtype)
                    rows[:, places] = totals.T
                    named = map(distinct.__getitem__, which.tolist())
                    yield (
                        cut,
                        grain,
                        zip(starts[buckets].tolist(), named, rows.tolist(), strict=True),
                    )


def combine(vectors: Sequence[Vector], ends_in_last_use: bool) -> Vector:
    if len(vectors) == 1:
        return vectors[0]
    if not ends_in_last_use:
        return tuple(map(sum, zip(*vectors, strict=True)))
    *summed, last_uses = zip(*vectors, strict=True)
    return (*map(sum, summed), max(last_uses))


def _wide_enough(figures: Array) -> Array:
    """NumPy's integers wrap round silently, so Python's take over where a sum could."""
    largest = max(int(figures.max()), -int(figures.min()))
    return figures if largest * figures.shape[1] < 2**63 else figures.astype(object)


def _add_up(
    major: Array, minor: Array, figures: Array, ends_in_last_use: bool
) -> tuple[Array, Array, Array]:
    """The distinct pairs of two keys whose figures come to something, and those figures."""
    keys = major << 32 | minor
    order = np.argsort(keys)
    keys, figures = keys[order], figures.take(order, axis=1)
    firsts = np.flatnonzero(np.diff(keys, prepend=-1))
    totals = np.add.reduceat(figures, firsts, axis=1)
    if ends_in_last_use:
        totals[-1] = np.maximum.reduceat(figures[-1], firsts)
    kept = (totals != 0).any(axis=0)
    keys = keys[firsts][kept]
    return keys >> 32, keys & 2**32 - 1, totals[:, kept]

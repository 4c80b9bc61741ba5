"""The fold that adds lines up. Four of the five rollups are declarations over it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from operator import itemgetter

import numpy as np

from meterbook.core.calendar import Grain
from meterbook.core.measures import BOOKED_MEASURES, LAST_USED
from meterbook.reports.rollups.rollup import FIGURES_AT, KEY_SIZE, Grouping, Groups, Rollup
from meterbook.storage.log.cells import Cells, add_up
from meterbook.storage.log.lines import Grid, Lines, distinct_values
from meterbook.storage.log.scan import Basis
from meterbook.storage.transaction import Row, Transaction

Vector = tuple[int, ...]

# These sums can be negative, so adding a positive amount can also bring a row to zero.
_SIGNED = ("correction_micros", "refund_micros", "markup_micros")


@dataclass(frozen=True)
class Additive(Rollup):
    @cached_property
    def measures(self) -> list[str]:
        """The table's figures. If the time of last use is one of them, it comes last."""
        return self.table.columns.keys()[FIGURES_AT:]

    def measures_by(self, basis: Basis) -> Sequence[str]:
        """By booking time, only money is summed."""
        return BOOKED_MEASURES if basis == "booked" else self.measures

    def store(self, tx: Transaction, rows: list[Row]) -> None:
        """Rows that come to nothing are removed, as a rebuild would never have made them."""
        measures = self.measures
        greatest = [LAST_USED] if LAST_USED in measures else []
        # Most measures are zero throughout, and a row is changed faster the fewer are added.
        columns = zip(measures, islice(zip(*rows, strict=True), FIGURES_AT, None), strict=False)
        summed = [name for name, column in columns if name != LAST_USED and any(column)]
        tx.accumulate(self.table, rows, summed, greatest)
        signed_at = [FIGURES_AT + n for n, name in enumerate(measures) if name in _SIGNED]
        signed = itemgetter(*signed_at) if signed_at else lambda _: ()
        suspects = [r[:KEY_SIZE] for r in rows if min(r[FIGURES_AT:]) < 0 or any(signed(r))]
        tx.delete(self.table, suspects, *(self.table.c[name] == 0 for name in measures))

    def merge(self, a: Row, b: Row) -> Row | None:
        figures = combine([a[FIGURES_AT:], b[FIGURES_AT:]], LAST_USED in self.table.c)
        return (*a[:FIGURES_AT], *figures) if any(figures) else None

    def _fold(
        self, lines: Lines, grid: Grid, only: Basis | None
    ) -> Iterator[tuple[Grouping, Grain, Groups]]:
        for grouping in self.groupings:
            if only not in (None, grouping.basis):
                continue
            distinct, at = distinct_values(lines.labels, grouping.columns)
            own_grid = grouping.grid_for(lines, grid)
            for grain in grouping.grains:
                bucket_at, labels_at, figures = lines.summed(own_grid, grain, grouping.basis)
                if own := {name: figures[name] for name in self.measures if name in figures}:
                    cells = add_up(Cells(bucket_at, at[labels_at], own))
                    nothing = np.zeros_like(cells.bucket_at)
                    rows = np.stack([cells.figures.get(m, nothing) for m in self.measures], axis=1)
                    kept = (rows != 0).any(axis=1)
                    starts = lines.buckets(own_grid, grain, grouping.basis)[0]
                    starts = starts[cells.bucket_at[kept]]
                    values = map(distinct.__getitem__, cells.values_at[kept].tolist())
                    yield (
                        grouping,
                        grain,
                        zip(starts.tolist(), values, rows[kept].tolist(), strict=True),
                    )


def combine(vectors: Sequence[Vector], ends_in_last_use: bool) -> Vector:
    if len(vectors) == 1:
        return vectors[0]
    if not ends_in_last_use:
        return tuple(map(sum, zip(*vectors, strict=True)))
    *summed, last_uses = zip(*vectors, strict=True)
    return (*map(sum, summed), max(last_uses))

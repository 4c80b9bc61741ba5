"""The fold that adds lines up. Four of the five rollups are declarations over it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from meterbook.calendar import Calendar, Grain
from meterbook.db.transaction import Row, Transaction
from meterbook.log.reading import Basis, Shape, expression_of, total_of_column
from meterbook.measures import LAST_USED, MONEY_MEASURES
from meterbook.rollups.rollup import FIGURES_AT, KEY_SIZE, Columns, Cut, Rollup, bucket_starts
from meterbook.times import MINUTE_MS

Vector = tuple[int, ...]

# These can sum to less than zero, so a rise in them can also bring a row to nothing.
_SIGNED = ("correction_micros", "refund_micros")


@dataclass(frozen=True)
class Additive(Rollup):
    @property
    def measures(self) -> list[str]:
        """If the time of last use is among them, it is the last."""
        return self.table.columns.keys()[FIGURES_AT:]

    @property
    def shape(self) -> Shape:
        """Lines that differ only within a minute are added up by the store, which is faster."""
        grouped = self.reads[: -len(self.measures)]
        return Shape(
            [f"{n} - {n} % {MINUTE_MS}" if n.endswith("_ms") else n for n in grouped],
            [f"CAST({total_of_column(n, expression_of(n))} AS bigint)" for n in self.measures],
        )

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

    def _figures_read(self) -> Sequence[str]:
        return self.measures

    def _fold(
        self, columns: Columns, calendar: Calendar, only: Basis | None
    ) -> Iterator[tuple[Cut, Grain, Row, Row]]:
        bases: dict[Basis, None] = dict.fromkeys(cut.basis for cut in self.cuts)
        for basis in [only] if only else bases:
            # Most measures are zero throughout a page, and need no adding.
            live = [name for name in self.measures_by(basis) if any(columns[name])]
            lines = list(zip(*(columns[name] for name in live), strict=True))
            places = [live.index(name) if name in live else len(live) for name in self.measures]
            cuts = [cut for cut in self.cuts if cut.basis == basis and live]
            finest = {cut.grains[-1] for cut in cuts}
            starts = {g: bucket_starts(calendar, g, columns[f"{basis}_ms"]) for g in finest}
            for cut in cuts:
                values = [columns[name] for name in ("org_id", *cut.columns)]
                keys = zip(starts[cut.grains[-1]], *values, strict=True)
                sums = _combine_by(keys, lines, LAST_USED in live)
                for grain in reversed(cut.grains):
                    if grain != cut.grains[-1]:
                        wider = bucket_starts(calendar, grain, [key[0] for key in sums])
                        coarse = [(ms, *key[1:]) for ms, key in zip(wider, sums, strict=True)]
                        sums = _combine_by(coarse, sums.values(), LAST_USED in live)
                    for key, vector in sums.items():
                        if any(vector):
                            yield cut, grain, key, tuple(map((*vector, 0).__getitem__, places))


def combine(vectors: Sequence[Vector], ends_in_last_use: bool) -> Vector:
    if len(vectors) == 1:
        return vectors[0]
    if not ends_in_last_use:
        return tuple(map(sum, zip(*vectors, strict=True)))
    *summed, last_uses = zip(*vectors, strict=True)
    return (*map(sum, summed), max(last_uses))


def _combine_by(
    keys: Iterable[Row], vectors: Iterable[Vector], ends_in_last_use: bool
) -> dict[Row, Vector]:
    groups: dict[Row, list[Vector]] = defaultdict(list)
    for key, vector in zip(keys, vectors, strict=True):
        groups[key].append(vector)
    return {key: combine(group, ends_in_last_use) for key, group in groups.items()}

"""What every rollup is: rows of figures, keyed by a bucket and a few values of the log's lines."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Table

from meterbook.core.calendar import Calendar, Grain
from meterbook.core.digests import digest64
from meterbook.core.times import DAY_MS
from meterbook.storage.log.lines import Grid, Lines
from meterbook.storage.log.scan import Basis
from meterbook.storage.schema import ROLLUP_VALUES_MAX
from meterbook.storage.transaction import Row, Transaction

# Coarsest first. The numbers are stored.
GRAINS: dict[Grain, int] = {"day": 1, "hour": 2, "minute": 3}
# An older call gets only a few rows, by the day. The log answers whatever else is asked about it.
FINE_DAYS = 400
# A row is its primary key, the values that the key's digest stands for, then the figures.
GROUPING_AT = 2
KEY_SIZE = 6
FIGURES_AT = KEY_SIZE + ROLLUP_VALUES_MAX

# Each group's bucket, its org and values, and its figures.
Groups = Iterable[tuple[int, Row, Sequence[Any]]]


def grid_at(calendar: Calendar, now_ms: int) -> Grid:
    """For a rollup that is begun now."""
    return Grid(calendar, calendar.floor("day", now_ms - FINE_DAYS * DAY_MS))


class Grouping(NamedTuple):
    """The columns that a rollup sums by. They are few, or it would have as many rows as the log."""

    number: int
    columns: tuple[str, ...]
    basis: Basis = "occurred"
    grains: tuple[Grain, ...] = ("day", "hour")
    # Whether it has the days before the grid's hours begin. If not, the log answers for those.
    has_old_days: bool = False

    def grid_for(self, lines: Lines, grid: Grid) -> Grid:
        """Groupings that get the same one share their sums."""
        times = lines.columns[f"{self.basis}_ms"]
        if self.has_old_days or times.min(initial=grid.hours_from_ms) >= grid.hours_from_ms:
            return grid
        return grid._replace(days_from_ms=grid.hours_from_ms)


@dataclass(frozen=True)
class Rollup(ABC):
    name: str
    version: int
    table: Table
    # The smallest is first. A query takes the first that has all its columns.
    groupings: tuple[Grouping, ...]

    def fold(
        self, lines: Lines, grid: Grid, generation: int, basis: Basis | None = None
    ) -> Iterator[Row]:
        """The rows that these lines alone would make, of one basis or of both. No key repeats.

        Pure, so any paging gives the same.
        """
        return (
            (
                generation,
                values[0],
                grouping.number,
                GRAINS[grain],
                start_ms,
                *_stored(values),
                *figures,
            )
            for grouping, grain, groups in self._fold(lines, grid, basis)
            for start_ms, values, figures in groups
            if start_ms >= grid.hours_from_ms or (grain == "day" and grouping.has_old_days)
        )

    def prepare(self, tx: Transaction, rows: list[Row]) -> list[Row]:
        """Do whatever part of storing can be done in a read, where it holds up no writer."""
        return rows

    @abstractmethod
    def store(self, tx: Transaction, rows: list[Row]) -> None:
        """Merge prepared rows into the table."""

    @abstractmethod
    def merge(self, a: Row, b: Row) -> Row | None:
        """Two rows with one key as one; None if they come to nothing."""

    @abstractmethod
    def _fold(
        self, lines: Lines, grid: Grid, only: Basis | None
    ) -> Iterator[tuple[Grouping, Grain, Groups]]: ...


@lru_cache(maxsize=20_000)
def _stored(org_and_values: Row) -> Row:
    values = org_and_values[1:]
    return digest64(values), *values, *[""] * (ROLLUP_VALUES_MAX - len(values))

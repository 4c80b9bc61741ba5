"""What every rollup is: rows of figures, keyed by a bucket and a few values of the log's lines."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Table

from meterbook.calendar import Calendar, Grain
from meterbook.db.schema import ROLLUP_VALUES_MAX
from meterbook.db.transaction import Row, Transaction
from meterbook.digests import digest64
from meterbook.log.reading import Basis, Shape, expression_of
from meterbook.times import MINUTE_MS

# Coarsest first. The numbers are stored.
GRAINS: dict[Grain, int] = {"day": 1, "hour": 2, "minute": 3}
# A row is its primary key, the values that the key's digest stands for, then the figures.
KEY_SIZE = 6
FIGURES_AT = KEY_SIZE + ROLLUP_VALUES_MAX

# Columns of some lines, by name.
Columns = dict[str, Sequence[Any]]


class Cut(NamedTuple):
    """Figures by a few columns of the log. Kept narrow: a wide cut has as many rows as the log."""

    number: int
    columns: tuple[str, ...]
    basis: Basis = "occurred"
    grains: tuple[Grain, ...] = ("day", "hour")


@dataclass(frozen=True)
class Rollup(ABC):
    name: str
    version: int
    table: Table
    cuts: tuple[Cut, ...]  # smallest first; a query takes the first that has all its columns

    @property
    def reads(self) -> list[str]:
        """The columns of the log that `fold` takes, in order."""
        grouped = dict.fromkeys(name for cut in self.cuts for name in cut.columns)
        return ["org_id", "occurred_ms", "booked_ms", *grouped, *self._figures_read()]

    @property
    def shape(self) -> Shape:
        return Shape([expression_of(name) for name in self.reads])

    def fold(
        self, lines: Sequence[Any], calendar: Calendar, generation: int, basis: Basis | None = None
    ) -> list[Row]:
        """The rows that these lines alone would make, of one basis or of both.

        Pure, so any paging gives the same.
        """
        if not lines:
            return []
        columns: Columns = dict(zip(self.reads, zip(*lines, strict=True), strict=True))
        return [
            (generation, key[1], cut.number, GRAINS[grain], key[0], *_stored(key[2:]), *figures)
            for cut, grain, key, figures in self._fold(columns, calendar, basis)
        ]

    def prepare(self, tx: Transaction, rows: list[Row]) -> list[Row]:
        """Whatever `store` needs done that need not hold up other writers."""
        return rows

    @abstractmethod
    def store(self, tx: Transaction, rows: list[Row]) -> None:
        """Merge prepared rows into the table."""

    @abstractmethod
    def merge(self, a: Row, b: Row) -> Row | None:
        """Two rows with one key as one; None if they come to nothing."""

    @abstractmethod
    def _figures_read(self) -> Sequence[str]: ...

    @abstractmethod
    def _fold(
        self, columns: Columns, calendar: Calendar, only: Basis | None
    ) -> Iterator[tuple[Cut, Grain, Row, Row]]:
        """Each row's cut, grain, key (bucket, org, values) and figures."""


def bucket_starts(calendar: Calendar, grain: Grain, times: Sequence[int]) -> list[int]:
    return [_floor(calendar, grain, ms // MINUTE_MS) for ms in times]


@lru_cache(maxsize=20_000)
def _floor(calendar: Calendar, grain: Grain, minute: int) -> int:
    """Since 2000 every zone's buckets have begun on a whole minute."""
    return calendar.floor(grain, minute * MINUTE_MS)


@lru_cache(maxsize=20_000)
def _stored(values: Row) -> Row:
    return digest64(values), *values, *[""] * (ROLLUP_VALUES_MAX - len(values))

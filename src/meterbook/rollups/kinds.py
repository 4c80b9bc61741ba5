"""The rollups, each declared as the cuts of the log that it keeps."""

from typing import NamedTuple

from sqlalchemy import Table

from meterbook.calendar import Grain
from meterbook.db.schema import money_overview
from meterbook.log.reading import Basis
from meterbook.measures import MONEY_MEASURES, SUMMED_MEASURES

# Coarsest first. The numbers are stored.
GRAINS: dict[Grain, int] = {"day": 1, "hour": 2}


class Cut(NamedTuple):
    """Sums by a few columns of the log. Kept narrow: a wide cut has as many rows as the log."""

    number: int
    basis: Basis
    columns: tuple[str, ...]


class Rollup(NamedTuple):
    name: str
    version: int
    table: Table
    measures: tuple[str, ...]
    cuts: tuple[Cut, ...]  # smallest first; a query takes the first that has all its columns

    def measures_by(self, basis: Basis) -> tuple[str, ...]:
        """Only money has a booking time that means anything."""
        return MONEY_MEASURES if basis == "booked" else self.measures


def _cuts(*declared: tuple[Basis, str]) -> tuple[Cut, ...]:
    return tuple(Cut(n, basis, tuple(names.split())) for n, (basis, names) in enumerate(declared))


MONEY_OVERVIEW = Rollup(
    "money_overview",
    version=1,
    table=money_overview,
    measures=SUMMED_MEASURES,
    cuts=_cuts(
        ("occurred", ""),
        ("occurred", "plan outcome tier"),
        ("occurred", "provider protocol endpoint"),
        ("occurred", "model"),
        ("occurred", "alias"),
        ("occurred", "project"),
        ("occurred", "upstream"),
        ("occurred", "account key"),
        ("occurred", "account seat protocol billing_scope user_usage_scope"),
        ("occurred", "account key model"),
        ("booked", "plan"),
        ("booked", "account key"),
        ("booked", "model"),
        ("booked", "project"),
    ),
)

ROLLUPS = (MONEY_OVERVIEW,)

"""What to read of each line, as SQL that every engine understands.

It is made from the schema's names and from integers, never from a caller's text.
"""

from collections.abc import Sequence
from typing import NamedTuple

from meterbook.core.measures import LAST_USED

# A column: how many of its account's moves between teams a line comes after.
MOVE_COUNT = "move_count"

_DERIVED = {LAST_USED: "CASE WHEN requests > 0 OR executions > 0 THEN occurred_ms ELSE 0 END"}


class Shape(NamedTuple):
    """What to read of each line.

    The database and the files each give their own groups, or their own `lowest` rows, and the
    caller merges them.
    """

    columns: Sequence[str]
    aggregates: Sequence[str] = ()
    lowest: int | None = None
    # Only so many groups, those with the highest first aggregate. The database gives all its own.
    highest: int | None = None


def expression_of(name: str) -> str:
    return _DERIVED.get(name, name)


def total_of_column(name: str, of: str | None = None) -> str:
    # PostgreSQL's sums are decimals.
    return f"CAST({'max' if name == LAST_USED else 'sum'}({of or name}) AS bigint)"


def first_of_bin(name: str) -> str:
    """A timing with only its first seven bits, which is all that a histogram keeps of it."""
    steps = " ".join(f"WHEN {name} < {2 ** (7 + n)} THEN {2**n}" for n in range(34))
    return f"{name} - {name} % CASE {steps} ELSE {2**34} END"


def places_of(shape: Shape) -> str:
    return ", ".join(str(n + 1) for n in range(len(shape.columns)))

"""Reads the numbers of a usage object by a table, with one rule for every protocol."""

import re
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation

from meterbook.core.events.event import COUNT_MAX
from meterbook.core.units import Quantity

# For the dotted path of each field, the catalogue's name of the unit that it counts. A name that
# begins with "_" is for the parser's own use. An empty one marks a field, or a whole object, that
# we know and do not need.
Table = Mapping[str, str]

# In a path, an item of a list is named by the lower-case value of one of these.
_ITEM_NAMES = ("modality", "ttl", "type")
_DEPTH_MAX = 4
_PLAIN_PATH = re.compile(r"[\w.-]{1,100}", re.ASCII)


class Counts(dict[str, Quantity]):
    """The quantities above zero. If several fields count one unit, the largest is taken."""

    __slots__ = ("malformed", "unknown")

    def __init__(self, usage: object, table: Table) -> None:
        # The paths that should have held a count and did not, and those that the table lacks.
        self.malformed: list[str] = []
        self.unknown: list[str] = []
        if isinstance(usage, dict):
            self._read(usage, "", table)

    def __missing__(self, name: str) -> int:
        return 0

    def _read(self, fields: Mapping[str, object], prefix: str, table: Table) -> None:
        for name, value in fields.items():
            if not value or (unit := table.get(path := prefix + name)) == "":
                continue
            if unit and type(value) is int and self.get(unit, 0) < value <= COUNT_MAX:
                self[unit] = value
            elif unit:
                quantity = value if type(value) is int else as_number(value)
                is_count = quantity is not None and 0 <= quantity <= COUNT_MAX
                if quantity is None or not is_count or (quantity % 1 and "seconds" not in unit):
                    self.malformed.append(path)
                if quantity and is_count and quantity > self[unit]:
                    self[unit] = quantity if "seconds" in unit else int(quantity)
            elif isinstance(value, dict | list):
                if prefix.count(".") < _DEPTH_MAX:
                    for inner in [value] if isinstance(value, dict) else map(_named, value):
                        self._read(inner, f"{path}.", table)
            elif type(value) is not str and _is_positive(value) and _PLAIN_PATH.fullmatch(path):
                self.unknown.append(path)


def as_number(value: object) -> Decimal | None:
    """A record that has been through other tools may have 100.0 or "100" for 100."""
    try:
        is_numeric = type(value) in (int, str, float, Decimal)
        number = Decimal(str(value)[:64]) if is_numeric else None
        return number if number is not None and 0 <= number <= COUNT_MAX else None
    except InvalidOperation:
        return None


def _is_positive(value: object) -> bool:
    return isinstance(value, int | float | Decimal) and value is not True and value > 0


def _named(item: object) -> Mapping[str, object]:
    if not isinstance(item, dict):
        return {}
    name = next((item[each] for each in _ITEM_NAMES if isinstance(item.get(each), str)), "item")
    return {name.lower(): item}

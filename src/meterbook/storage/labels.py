"""Filters on the labels of executions and of the log's lines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement

from meterbook.storage.hints import unplanned
from meterbook.storage.schema import label_sets


@dataclass(frozen=True)
class AllBut:
    """Stands for every value except some."""

    excluded: frozenset[str]

    def __contains__(self, value: object) -> bool:
        return value not in self.excluded


Values = Sequence[str] | AllBut
# A row matches if each named label holds one of the values.
Filters = Mapping[str, Values]


def holds(column: ColumnElement[str], values: Values) -> ColumnElement[bool]:
    return column.not_in(values.excluded) if isinstance(values, AllBut) else column.in_(values)


def matching(filters: Filters) -> list[ColumnElement[bool]]:
    """Conditions for a statement that joins `label_sets`."""
    return [unplanned(holds(label_sets.c[name], values)) for name, values in filters.items()]

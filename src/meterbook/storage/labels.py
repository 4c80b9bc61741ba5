"""The labels of executions and of the log's lines: how they are filtered."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, FromClause, select

from meterbook.core.dimensions import TAG_LABELS
from meterbook.core.tags import TAG_PREFIX, is_tag
from meterbook.storage.dialects.json_text import JsonText
from meterbook.storage.hints import unindexed, unplanned
from meterbook.storage.schema import label_sets, tag_sets
from meterbook.storage.transaction import Transaction


@dataclass(frozen=True)
class AllBut:
    """Stands for every value except some."""

    excluded: frozenset[str]

    def __contains__(self, value: object) -> bool:
        return value not in self.excluded


Values = Sequence[str] | AllBut
# A row matches if each named label holds one of the values.
Filters = Mapping[str, Values]


def column_of(name: str) -> ColumnElement[Any]:
    if name.startswith(TAG_PREFIX):
        return JsonText(tag_sets.c.tags, name.removeprefix(TAG_PREFIX))
    return tag_sets.c[name] if name in TAG_LABELS else label_sets.c[name]


def used_values(tx: Transaction, org_id: str, dimension: str) -> Sequence[str]:
    return tx.values(
        select(label_sets.c[dimension]).where(label_sets.c.org_id == org_id).distinct()
    )


def needs_tags(names: Iterable[str]) -> bool:
    return any(name in TAG_LABELS or is_tag(name) for name in names)


def with_tags(source: FromClause, of: FromClause) -> FromClause:
    return source.outerjoin(tag_sets, tag_sets.c.tag_no == unindexed(of.c.tag_no))


def holds(column: ColumnElement[str], values: Values) -> ColumnElement[bool]:
    return column.not_in(values.excluded) if isinstance(values, AllBut) else column.in_(values)


def matching(filters: Filters) -> list[ColumnElement[bool]]:
    """Conditions for a statement that joins `label_sets` and `tag_sets`."""
    return [unplanned(holds(column_of(name), values)) for name, values in filters.items()]


def both(a: Values, b: Values) -> Values:
    """The values that are in each of two filters."""
    if not isinstance(a, AllBut):
        return [value for value in a if value in b]
    return AllBut(a.excluded | b.excluded) if isinstance(b, AllBut) else both(b, a)

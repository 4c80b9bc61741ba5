"""Finds the executions under a filter that few meet, without reading through a range of time."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import ColumnElement, Table, or_, select

from meterbook.core.tags import SESSION, is_tag
from meterbook.storage.hints import HAS_TAGS, unindexed, unplanned
from meterbook.storage.labels import AllBut, Filters, matching, on_labels
from meterbook.storage.log.scan import Range
from meterbook.storage.schema import book_rows, label_sets, tag_sets
from meterbook.storage.transaction import Transaction

# With more than this many, a walk back through time soon meets enough of them for a page.
FEW_MAX = 3_000

_row = book_rows.c


def few_executions(
    tx: Transaction, org_id: str, filters: Filters, within: Range
) -> Sequence[int] | None:
    """The ids of all that match, and maybe of some more. None if they are not few."""
    at_ms, searches = _row.request_ms, list[tuple[Table, list[ColumnElement[bool]]]]()
    if labels := {name: values for name, values in on_labels(filters).items() if not is_tag(name)}:
        in_range = at_ms.between(within[0], within[1] - 1)
        searches.append((label_sets, [label_sets.c.org_id == org_id, *matching(labels), in_range]))
    if tags := _required_tags(filters):
        searches.append((tag_sets, [*tags, unplanned(at_ms.between(within[0], within[1] - 1))]))
    for table, conditions in searches:
        number = table.columns[0]
        found = select(number).join_from(table, book_rows, _row[number.name] == unindexed(number))
        found = found.where(*conditions, *([HAS_TAGS] if table is tag_sets else []))
        found = found.order_by(number.desc())
        # The labels' index can count the rows without reading them. Tags are searched only once.
        if table is label_sets and tx.row(found.offset(FEW_MAX).limit(1)):
            continue
        fact_ids = tx.values(found.with_only_columns(_row.fact_id).limit(FEW_MAX + 1))
        if len(fact_ids) <= FEW_MAX:
            return list(set(fact_ids))
    return None


def _required_tags(filters: Filters) -> list[ColumnElement[bool]]:
    """Looking for a value in the stored text spares reading that as JSON."""
    return [
        tag_sets.c.session.in_(values)
        if name == SESSION
        else or_(*(tag_sets.c.tags.contains(_quoted(value), autoescape=True) for value in values))
        for name, values in on_labels(filters).items()
        if is_tag(name)
        and not isinstance(values, AllBut)
        and "" not in values
        and 0 < len(values) <= 100
    ]


def _quoted(value: str) -> str:
    return msgspec.json.encode(value).decode()

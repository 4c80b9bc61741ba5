"""The labels of executions and of the log's lines: how they are filtered."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, FromClause, select

from meterbook.core.dimensions import TAG_LABELS, TEAM
from meterbook.core.execution import Execution, value_of
from meterbook.core.tags import TAG_PREFIX, is_tag
from meterbook.storage.dialects.json_text import JsonText
from meterbook.storage.hints import unindexed, unplanned
from meterbook.storage.moves import Absences, Moves, count_of_moves
from meterbook.storage.schema import label_sets, tag_sets
from meterbook.storage.transaction import Row, Transaction


@dataclass(frozen=True)
class AllBut:
    """Stands for every value except some."""

    excluded: frozenset[str]

    def __contains__(self, value: object) -> bool:
        return value not in self.excluded


Values = Sequence[str] | AllBut
# A row matches if each named label holds one of the values. Only `team` has `Absences`.
Filters = Mapping[str, Values | Absences]
EVERY_VALUE = AllBut(frozenset())


def on_labels(filters: Filters) -> dict[str, Values]:
    """Those that do not depend on a row's time."""
    return {name: each for name, each in filters.items() if not isinstance(each, Absences)}


def crossings_in(filters: Filters) -> Moves:
    absences = filters.get(TEAM)
    return absences.crossings if isinstance(absences, Absences) else {}


def during(filters: Filters, start_ms: int, end_ms: int) -> Filters:
    """The same filters for the calls of a range of time. Most ranges have no move in them."""
    if not isinstance(absences := filters.get(TEAM), Absences):
        return filters
    labels, inside = on_labels(filters), absences.during(start_ms, end_ms).crossings
    absent = frozenset(account for account, times in inside.items() if times == [0])
    accounts = both(labels["account"], AllBut(absent))
    movers = {account: times for account, times in inside.items() if account in accounts}
    return {**labels, "account": accounts, **({TEAM: Absences(movers)} if movers else {})}


def matches(execution: Execution, filters: Filters) -> bool:
    return all(
        each.admits(execution.dimensions.account, execution.request_ms or execution.occurred_ms)
        if isinstance(each, Absences)
        else value_of(execution, name) in each
        for name, each in filters.items()
    )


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
    """Conditions for a statement that joins `label_sets` and `tag_sets` to `book_rows`."""
    held = [unplanned(holds(column_of(name), each)) for name, each in on_labels(filters).items()]
    return held + present(filters, "label_sets.account", "book_rows.request_ms")


def present(filters: Filters, account: str, time: str) -> list[ColumnElement[bool]]:
    """The condition that `Absences` make, if there are any, from the names of two columns."""
    crossings = crossings_in(filters)
    return [unplanned(count_of_moves(crossings, account, time) % 2 == 0)] if crossings else []


def both(a: Values, b: Values) -> Values:
    """The values that are in each of two filters."""
    if not isinstance(a, AllBut):
        return [value for value in a if value in b]
    return AllBut(a.excluded | b.excluded) if isinstance(b, AllBut) else both(b, a)


def numbered_labels(tx: Transaction, label_nos: Iterable[int]) -> dict[int, Row]:
    """Each set begins with its org."""
    found = tx.rows(select(label_sets).where(tx.one_of(label_sets.c.label_no, label_nos)))
    return {row[0]: row[2:] for row in found}


def numbered_tags(tx: Transaction, tag_nos: Iterable[int]) -> dict[int, Row]:
    found = tx.rows(select(tag_sets).where(tx.one_of(tag_sets.c.tag_no, tag_nos)))
    return {row[0]: row[2:] for row in found}


def values_used(tx: Transaction, org_id: str, *names: str, **having: Iterable[str]) -> list[Row]:
    """The distinct values of some labels, among an org's rows that have any of some others."""
    label = label_sets.c
    among = (tx.one_of(label[name], values) for name, values in having.items())
    used = select(*(label[name] for name in names)).where(label.org_id == org_id, *among)
    return list(map(tuple, tx.rows(used.distinct())))

"""One measure over time, split among the largest values of a dimension."""

from collections import Counter
from datetime import datetime
from typing import Literal

from msgspec import Struct, structs

from meterbook.books.owners.directory import DisplayNames, names_for
from meterbook.core.errors import BadInput
from meterbook.core.scope import READERS, Scope
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from meterbook.reports.stats.analysis import breakdowns, check_sort, largest
from meterbook.reports.stats.figures import shown
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import (
    AnswerMeta,
    RangeSelection,
    make_query,
    meta_of,
    with_stored_endpoints,
)
from meterbook.storage.database import Database
from meterbook.storage.overflow import resolve_other

STACKS_MAX = 7


class StackSelection(RangeSelection, kw_only=True):
    by: str
    grain: Literal["hour", "day", "month"] = "day"
    measure: str = "amount_micros"


class Stack(Struct):
    """One value's figures over time.

    A null `id` stands for all other values. Figures are sent as text, because money can outgrow a
    browser's numbers.
    """

    id: str | None
    figures: list[str]


class Stacks(Struct):
    starts: list[datetime]
    stacks: list[Stack]
    names: DisplayNames
    meta: AnswerMeta


def stacks(db: Database, scope: Scope, selection: StackSelection, now_ms: int) -> Stacks:
    scope.require(*READERS, "user")
    if len(breakdowns(scope, selection.by)) > 1:
        raise BadInput("by: must name one dimension")
    figures = shown(scope, "occurred")
    check_sort(scope, selection.measure, figures)
    source = figures[selection.measure]
    with db.read() as tx:
        query = make_query(tx, scope, selection, now_ms)
        ranked = largest(tx, query, [selection.by], figures, selection.measure, STACKS_MAX)[0]
        top = [key[0] for key, sums in ranked[:STACKS_MAX] if getattr(sums, source)]
        whole = aggregate(tx, query, MONEY_OVERVIEW, selection.grain, only=figures.values())
        column, narrowed = selection.by, query
        if column != "team":
            wanted = {column: top}
            if query.hides_ids:
                wanted = with_stored_endpoints(tx, query.org_ids[0], wanted)
            of_top = resolve_other(tx, query.org_ids[0], wanted)
            narrowed = structs.replace(query, filters={**query.filters, **of_top})
        parts = (
            aggregate(
                tx, narrowed, MONEY_OVERVIEW, selection.grain, [column], figures.values()
            ).sums
            if top
            else {}
        )
        names = names_for(tx, query.org_ids[0], [selection.by], [(value,) for value in top])

    by_value = {value: Counter[int]() for value in top}
    rest = Counter({key[0]: getattr(sums, source) for key, sums in whole.sums.items()})
    for (start_ms, value), sums in parts.items():
        if value in by_value:
            by_value[value][start_ms] += getattr(sums, source)
            rest[start_ms] -= getattr(sums, source)
    shares = [*by_value.items(), *[(None, rest)] * any(rest.values())]
    return Stacks(
        [query.calendar.local(start_ms) for start_ms in whole.bucket_starts],
        [Stack(value, [str(of[at]) for at in whole.bucket_starts]) for value, of in shares],
        names,
        meta_of(query, whole.lag),
    )

"""Usage broken down by one or two dimensions, of which one can be a period."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from operator import attrgetter, sub
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, defstruct
from msgspec.structs import astuple, replace

from meterbook.books.owners.directory import DisplayNames, names_for
from meterbook.core.dimensions import BOUNDED, USERS_MAY_GROUP_BY
from meterbook.core.errors import BadInput, Forbidden
from meterbook.core.measures import BOOKED_MEASURES, MONEY_MEASURES, Sums
from meterbook.core.scope import READERS, Scope
from meterbook.core.tags import SESSION, TAG_PREFIX, is_tag
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from meterbook.reports.stats.figures import (
    Measures,
    Rate,
    cache_hit_rate,
    measures_of,
    shown,
    total_of,
)
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import (
    NAMES,
    AnswerMeta,
    Compare,
    Query,
    RangeSelection,
    check_dimension,
    make_query,
    meta_of,
    period_before,
)
from meterbook.reports.stats.timeline import PERIODS, by_period, whole_periods
from meterbook.storage.database import Database
from meterbook.storage.execution_rows import has_markups
from meterbook.storage.labels import Filters, both, on_labels
from meterbook.storage.log.reading import leaders
from meterbook.storage.log.scan import Basis, Scan
from meterbook.storage.overflow import is_full
from meterbook.storage.sessions import of_sessions
from meterbook.storage.transaction import Row, Transaction

ROWS_MAX = 10_000
_ROWS = 50
_SUMS = {
    "amount_micros": " + ".join(MONEY_MEASURES),
    "cost_micros": " + ".join(MONEY_MEASURES) + " - markup_micros",
    "total_tokens": "input_tokens + cache_read_tokens + cache_write_tokens + output_tokens",
}

Apart = Annotated[Literal["apart"], Meta(description="Adds `subscription_micros`")]
RowLimit = Annotated[int, Meta(ge=1, le=ROWS_MAX)]
Sort = Annotated[str, Meta(description="A measure; rows descend by it")]
AnalysisRow: Any = defstruct(
    "AnalysisRow",
    [
        *((name, str | UnsetType, UNSET) for name in (*NAMES, SESSION)),
        *((name, datetime | UnsetType, UNSET) for name in PERIODS),
        ("previous", Measures | UnsetType, UNSET),
    ],
    bases=(Measures,),
    kw_only=True,
)


class AnalysisSelection(RangeSelection, kw_only=True):
    by: Annotated[
        str,
        Meta(
            description="A dimension, `team`, `session` or `tag.NAME`; or two, as a,b. "
            "One of them can be `day`, `week`, `month` or `window`"
        ),
    ]
    limit: Annotated[RowLimit, Meta(description="Default: 50, or all with a period")] | None = None
    sort: Sort = "amount_micros"
    basis: Basis = "occurred"
    compare: Compare | None = None
    plans: Apart | None = None


class Analysis(Struct, kw_only=True):
    totals: Measures
    rows: list[AnalysisRow]
    other: Measures
    names: DisplayNames
    cache_hit_rate: Rate | UnsetType = UNSET
    previous: Measures | UnsetType = UNSET
    meta: AnswerMeta


def analysis(db: Database, scope: Scope, selection: AnalysisSelection, now_ms: int) -> Analysis:
    scope.require(*READERS, "user")
    by, figures = breakdowns(scope, selection.by, PERIODS), shown(scope, selection.basis)
    period = _period_in(by)
    if period and selection.compare:
        raise BadInput(f"compare: cannot be given with by={period}")
    if period == "window" and selection.basis == "booked":
        raise BadInput("by: windows go by when the calls occurred, so leave out the basis")
    limit = selection.limit or (ROWS_MAX if period else _ROWS)
    check_sort(scope, selection.sort, figures)
    measures = measures_of(figures)
    with db.read() as tx:
        query = make_query(tx, scope, selection, now_ms, selection.basis)
        if period and selection.start is None:
            query = whole_periods(query, period)
        ranked, lag, few = largest(tx, query, by, figures, selection.sort, limit)
        listed = ranked[:limit]
        if period:
            # The latest are kept, and then given in the order of time.
            place = by.index(period)
            listed = sorted(ranked, key=lambda row: -row[0][place])[:limit]
            listed.sort(key=lambda row: row[0][place])
        names = names_for(tx, query.org_ids[0], by, [values for values, _ in listed])
        total = _total(tx, query, figures) if few else total_of(sums for _, sums in ranked)
        on_plans = sums_on_plans(tx, query, by, few, listed, total) if selection.plans else None
        has_margin = on_plans and scope.sees_cost and has_markups(tx)
        earlier: dict[Row, Sums] = {}
        if selection.compare:
            before = period_before(query)
            earlier = dict(
                break_down(
                    tx,
                    replace(before, filters={**before.filters, **few}),
                    by,
                    figures,
                    selection.sort,
                )[0]
            )
            earlier_total = _total(tx, before, figures) if few else total_of(earlier.values())
    rest = Sums(*map(sub, astuple(total), astuple(total_of(sums for _, sums in listed))))
    row_type = _row_type(tuple(name for name in by if name.startswith(TAG_PREFIX)))
    answer = Analysis(
        totals=Measures(*measures(total)),
        rows=[
            row_type(
                *measures(sums),
                **{
                    field_of(name): query.calendar.local(value) if name == period else value
                    for name, value in zip(by, values, strict=True)
                },
                previous=Measures(*measures(earlier.get(values, Sums())))
                if selection.compare
                else UNSET,
            )
            for values, sums in listed
        ],
        other=Measures(*measures(rest)),
        names=names,
        cache_hit_rate=cache_hit_rate(total) if "input_tokens" in figures else UNSET,
        previous=Measures(*measures(earlier_total)) if selection.compare else UNSET,
        meta=meta_of(query, lag),
    )
    if on_plans:
        for each, sums in zip((*answer.rows, answer.other, answer.totals), on_plans, strict=True):
            each.subscription_micros = sums.amount_micros
            each.subscription_margin_micros = sums.markup_micros if has_margin else UNSET
    return answer


def sums_on_plans(
    tx: Transaction,
    query: Query,
    by: Sequence[str],
    few: Filters,
    listed: Sequence[tuple[Row, Sums]],
    total: Sums,
) -> list[Sums]:
    """What subscriptions' calls would have cost: in each listed row, in the rest, and in all."""
    money = {name: name for name in ("amount_micros", *BOOKED_MEASURES)}
    plans = {"plan": both(on_labels(query.filters).get("plan", ["subscription"]), ["subscription"])}
    whole = _total(tx, replace(query, filters={**query.filters, **plans}), money)
    # Most books have one kind alone, and no rollup has the plan beside every other dimension.
    parts = dict(listed) if whole.amount_micros else {}
    is_all = (whole.amount_micros, whole.cost_micros) == (total.amount_micros, total.cost_micros)
    if (whole.amount_micros or whole.cost_micros) and not is_all:
        parts = dict(break_down(tx, query, by, money, "amount_micros", {**few, **plans})[0])
    rows = [parts.get(values, Sums()) for values, _ in listed]
    return [*rows, Sums(*map(sub, astuple(whole), astuple(total_of(rows)))), whole]


def _period_in(by: Sequence[str]) -> str | None:
    return next((name for name in by if name in PERIODS), None)


def field_of(dimension: str) -> str:
    """The attribute of a row that holds a dimension's value. JSON has the dimension's own name."""
    return f"tag_{dimension.encode().hex()}" if dimension.startswith(TAG_PREFIX) else dimension


@lru_cache(maxsize=256)
def _row_type(tags: tuple[str, ...]) -> Any:
    names = {field_of(tag): tag for tag in tags}
    fields = [(name, str) for name in names]
    return defstruct("AnalysisRow", fields, bases=(AnalysisRow,), kw_only=True, rename=names)


def largest(
    tx: Transaction, query: Query, by: Sequence[str], figures: dict[str, str], sort: str, count: int
) -> tuple[list[tuple[Row, Sums]], int, Filters]:
    """As `break_down`, but past the first `count`, groups may be missing.

    Sessions and tags can have millions of values, so the leaders are found first. The filter that
    keeps to them is returned too.
    """
    tag, few = next(filter(is_tag, by), None), {}
    is_merged = "team" in by or any(
        name in BOUNDED and is_full(tx, query.org_ids[0], name) for name in by
    )
    if tag and not is_merged and not _period_in(by) and not of_sessions(query.filters):
        scan = Scan(
            0,
            query.head.event_seq,
            query.org_ids,
            [(query.start_ms, query.end_ms)],
            query.basis,
            query.filters,
        )
        found = leaders(tx, scan, by, _SUMS.get(figures[sort], figures[sort]), count)
        if len(values := {group[by.index(tag)] for group in found}) <= 2 * ROWS_MAX:
            few[tag] = sorted(values)
    return *break_down(tx, query, by, figures, sort, few), few


def _total(tx: Transaction, query: Query, figures: dict[str, str]) -> Sums:
    return total_of(aggregate(tx, query, MONEY_OVERVIEW, None, only=figures.values()).sums.values())


def break_down(
    tx: Transaction,
    query: Query,
    by: Sequence[str],
    figures: dict[str, str],
    sort: str,
    narrowed_to: Filters | None = None,
) -> tuple[list[tuple[Row, Sums]], int]:
    """Every group that has a figure to show, largest first, and the rollup's lag."""
    period, narrowed_to = _period_in(by), narrowed_to or {}
    columns = [name for name in by if name != period]
    # Each of a team's people has windows of their own.
    columns += ["account"] * (period == "window" and "team" in by)
    table: Mapping[Row, Sums]
    if period:
        table, lag = by_period(tx, query, period, columns, figures.values(), narrowed_to)
    else:
        narrowed = replace(query, filters={**query.filters, **narrowed_to})
        table, _, lag = aggregate(tx, narrowed, MONEY_OVERVIEW, None, columns, figures.values())
    parts: dict[Row, list[Sums]] = {}
    for key, sums in table.items():
        value = dict(zip((period, *columns), key, strict=True))
        parts.setdefault(tuple(value[name] for name in by), []).append(sums)
    groups = [(key, each[0] if len(each) == 1 else total_of(each)) for key, each in parts.items()]
    shown_of = attrgetter(*figures.values())
    visible = [group for group in groups if any(shown_of(group[1]))]
    return sorted(visible, key=lambda row: (-getattr(row[1], figures[sort]), row[0])), lag


def breakdowns(scope: Scope, by: str, periods: Sequence[str] = ()) -> list[str]:
    names = by.split(",")
    if len(names) > 2 or len(set(names)) < len(names):
        raise BadInput("by: must name one dimension, or two different ones")
    dimensions = [name for name in names if name not in periods]
    if len(names) - len(dimensions) > 1:
        raise BadInput(f"by: can name only one of {', '.join(periods)}")
    for name in dimensions:
        check_dimension(scope, name, "by", (*periods, *NAMES))
        if scope.role == "user" and name not in USERS_MAY_GROUP_BY and not is_tag(name):
            raise Forbidden(f"by: users may choose from {', '.join(USERS_MAY_GROUP_BY)}")
    return names


def check_sort(scope: Scope, sort: str, figures: Collection[str]) -> None:
    if sort not in figures:
        if scope.role == "user" and sort in Measures.__struct_fields__:
            raise Forbidden("sort: that measure is hidden from users")
        raise BadInput(f"sort: must be one of {', '.join(figures)}")

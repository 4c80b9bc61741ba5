"""Usage broken down by one or two dimensions."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from operator import attrgetter, sub
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, defstruct
from msgspec.structs import astuple, replace

from meterbook.books.owners.directory import Names, names_for, teams_at
from meterbook.core.dimensions import BOUNDED, USERS_MAY_GROUP_BY
from meterbook.core.errors import BadInput, Forbidden
from meterbook.core.measures import MONEY_MEASURES, Sums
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
from meterbook.storage.database import Database
from meterbook.storage.labels import Filters
from meterbook.storage.log.leaders import leaders
from meterbook.storage.log.scan import Basis, Scan
from meterbook.storage.overflow import is_full
from meterbook.storage.sessions import of_sessions
from meterbook.storage.transaction import Row, Transaction

ROWS_MAX = 10_000
_SUMS = {
    "amount_micros": " + ".join(MONEY_MEASURES),
    "total_tokens": "input_tokens + cache_read_tokens + cache_write_tokens + output_tokens",
}

RowLimit = Annotated[int, Meta(ge=1, le=ROWS_MAX)]
Sort = Annotated[str, Meta(description="A measure; rows descend by it")]
AnalysisRow: Any = defstruct(
    "AnalysisRow",
    [
        *((name, str | UnsetType, UNSET) for name in (*NAMES, SESSION)),
        ("previous", Measures | UnsetType, UNSET),
    ],
    bases=(Measures,),
    kw_only=True,
)


class AnalysisSelection(RangeSelection, kw_only=True):
    by: Annotated[
        str, Meta(description="A dimension, `team`, `session` or `tag.NAME`; or two, as a,b")
    ]
    limit: RowLimit = 50
    sort: Sort = "amount_micros"
    basis: Basis = "occurred"
    compare: Compare | None = None


class Analysis(Struct, kw_only=True):
    totals: Measures
    rows: list[AnalysisRow]
    other: Measures
    names: Names
    cache_hit_rate: Rate | UnsetType = UNSET
    previous: Measures | UnsetType = UNSET
    meta: AnswerMeta


def analysis(db: Database, scope: Scope, selection: AnalysisSelection, now_ms: int) -> Analysis:
    scope.require(*READERS, "user")
    by, figures = breakdowns(scope, selection.by), shown(scope, selection.basis)
    check_sort(scope, selection.sort, figures)
    measures = measures_of(figures)
    with db.read() as tx:
        query = make_query(tx, scope, selection, now_ms, selection.basis)
        ranked, lag, few = largest(tx, query, by, figures, selection.sort, selection.limit)
        listed = ranked[: selection.limit]
        names = names_for(tx, query.org_ids[0], by, [values for values, _ in listed])
        total = _total(tx, query, figures) if few else total_of(sums for _, sums in ranked)
        earlier: dict[Row, Sums] = {}
        if selection.compare:
            before = period_before(tx, query)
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
    return Analysis(
        totals=Measures(*measures(total)),
        rows=[
            row_type(
                *measures(sums),
                **dict(zip(map(field_of, by), values, strict=True)),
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
    if tag and not is_merged and not of_sessions(query.filters):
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
    return *break_down(tx, replace(query, filters={**query.filters, **few}), by, figures, sort), few


def _total(tx: Transaction, query: Query, figures: dict[str, str]) -> Sums:
    return total_of(aggregate(tx, query, MONEY_OVERVIEW, None, only=figures.values()).sums.values())


def break_down(
    tx: Transaction, query: Query, by: Sequence[str], figures: dict[str, str], sort: str
) -> tuple[list[tuple[Row, Sums]], int]:
    """Every group that has a figure to show, largest first, and the rollup's lag."""
    columns = list(dict.fromkeys("account" if name == "team" else name for name in by))
    table = aggregate(tx, query, MONEY_OVERVIEW, None, columns, figures.values())
    teams = teams_at(tx, query.org_ids[0], query.end_ms, or_first=True) if "team" in by else {}
    parts: dict[Row, list[Sums]] = {}
    for key, sums in table.sums.items():
        value = dict(zip(columns, key[1:], strict=True))
        value["team"] = teams.get(value.get("account", ""), "")
        parts.setdefault(tuple(value[name] for name in by), []).append(sums)
    groups = [(key, each[0] if len(each) == 1 else total_of(each)) for key, each in parts.items()]
    shown_of = attrgetter(*figures.values())
    visible = [group for group in groups if any(shown_of(group[1]))]
    return sorted(visible, key=lambda row: (-getattr(row[1], figures[sort]), row[0])), table.lag


def breakdowns(scope: Scope, by: str) -> list[str]:
    names = by.split(",")
    if len(names) > 2 or len(set(names)) < len(names):
        raise BadInput("by: must name one dimension, or two different ones")
    for name in names:
        check_dimension(scope, name, "by", NAMES)
        if scope.role == "user" and name not in USERS_MAY_GROUP_BY and not is_tag(name):
            raise Forbidden(f"by: users may choose from {', '.join(USERS_MAY_GROUP_BY)}")
    return names


def check_sort(scope: Scope, sort: str, figures: Collection[str]) -> None:
    if sort not in figures:
        if scope.role == "user" and sort in Measures.__struct_fields__:
            raise Forbidden("sort: that measure is hidden from users")
        raise BadInput(f"sort: must be one of {', '.join(figures)}")

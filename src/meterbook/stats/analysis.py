"""Usage broken down by one or two dimensions."""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType, defstruct

from meterbook.access.scope import Scope
from meterbook.db.database import Database
from meterbook.dimensions import DIMENSIONS
from meterbook.errors import BadInput, Forbidden
from meterbook.log.reading import Basis
from meterbook.rollups.kinds import MONEY_OVERVIEW
from meterbook.stats.figures import Measures, figures_of, shown, total_of
from meterbook.stats.planner import aggregate
from meterbook.stats.query import (
    AnswerMeta,
    RangeSelection,
    check_dimension,
    make_query,
    meta_of,
)

ROWS_MAX = 10_000
_USERS_MAY_GROUP_BY = ("model", "key", "protocol", "project")

AnalysisRow: Any = defstruct(
    "AnalysisRow",
    [(name, str | UnsetType, UNSET) for name in DIMENSIONS],
    bases=(Measures,),
    kw_only=True,
)


class AnalysisSelection(RangeSelection, kw_only=True):
    by: Annotated[str, Meta(description="One dimension, or two with a comma between them")]
    limit: Annotated[int, Meta(ge=1, le=ROWS_MAX)] = 50
    sort: Annotated[str, Meta(description="A measure; rows descend by it")] = "amount_micros"
    basis: Basis = "occurred"


class Analysis(Struct):
    totals: Measures
    rows: list[AnalysisRow]
    other: Measures
    meta: AnswerMeta


def analysis(db: Database, scope: Scope, asked: AnalysisSelection, now_ms: int) -> Analysis:
    scope.require("admin", "user")
    by, figures = breakdowns(scope, asked.by), shown(scope, asked.basis)
    if asked.sort not in figures:
        if scope.role == "user" and asked.sort in Measures.__struct_fields__:
            raise Forbidden("sort: that measure is hidden from users")
        raise BadInput(f"sort: must be one of {', '.join(figures)}")
    with db.read() as tx:
        query = make_query(tx, scope, asked, now_ms, asked.basis)
        table = aggregate(tx, query, MONEY_OVERVIEW, None, by)
    visible = [
        (key[1:], sums)
        for key, sums in table.sums.items()
        if any(getattr(sums, source) for source in figures.values())
    ]
    visible.sort(key=lambda row: (-getattr(row[1], figures[asked.sort]), row[0]))
    rows = [
        AnalysisRow(**dict(zip(by, values, strict=True)), **figures_of(sums, figures))
        for values, sums in visible[: asked.limit]
    ]
    return Analysis(
        Measures(**figures_of(total_of(table.sums.values()), figures)),
        rows,
        Measures(**figures_of(total_of(sums for _, sums in visible[asked.limit :]), figures)),
        meta_of(query, table.lag),
    )


def breakdowns(scope: Scope, by: str) -> list[str]:
    names = by.split(",")
    if len(names) > 2 or len(set(names)) < len(names):
        raise BadInput("by: must name one dimension, or two different ones")
    for name in names:
        check_dimension(scope, name, "by")
        if scope.role == "user" and name not in _USERS_MAY_GROUP_BY:
            raise Forbidden(f"by: users may choose from {', '.join(_USERS_MAY_GROUP_BY)}")
    return names

"""Spend by what it paid for, and what caching saved."""

from msgspec import UNSET, Struct
from msgspec.structs import replace

from meterbook.core.measures import BOOKED_MEASURES, KIND_MEASURES
from meterbook.core.scope import Scope
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from meterbook.reports.stats.figures import Figure, total_of
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import AnswerMeta, RangeSelection, make_query, meta_of
from meterbook.storage.database import Database
from meterbook.storage.labels import AllBut


class KindRow(Struct):
    """`input`, `cache_read`, `cache_write`, `output`, a unit's name, or `reported`.

    The last is for amounts that their senders stated, which cannot be split.
    """

    kind: str
    amount_micros: int


class Kinds(Struct):
    """The rows add up to the amount. What caching saved is net of what its writes cost."""

    amount_micros: int
    rows: list[KindRow]
    cache_saved_micros: int
    meta: AnswerMeta
    cost_micros: Figure = UNSET


def spend_by_kind(db: Database, scope: Scope, selection: RangeSelection, now_ms: int) -> Kinds:
    with db.read() as tx:
        query = make_query(tx, scope, selection, now_ms)
        table = aggregate(tx, query, MONEY_OVERVIEW, None, only=(*BOOKED_MEASURES, *KIND_MEASURES))
        total = total_of(table.sums.values())
        amounts = {name.removesuffix("_micros"): getattr(total, name) for name in KIND_MEASURES[:4]}
        if total.unit_micros:
            of_units = replace(query, filters={**query.filters, "unit": AllBut(frozenset([""]))})
            units = aggregate(tx, of_units, MONEY_OVERVIEW, None, ["unit"], ["unit_micros"]).sums
            for (_, unit), sums in units.items():
                amounts[unit] = amounts.get(unit, 0) + sums.unit_micros
    amounts["reported"] = amounts.get("reported", 0) + total.amount_micros - sum(amounts.values())
    rows = [
        KindRow(*each) for each in sorted(amounts.items(), key=lambda each: -each[1]) if each[1]
    ]
    cost = total.cost_micros if scope.sees_cost else UNSET
    return Kinds(total.amount_micros, rows, total.saved_micros, meta_of(query, table.lag), cost)

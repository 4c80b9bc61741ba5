"""Why one period cost more or less than another."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from msgspec import Struct
from msgspec.structs import replace

from meterbook.books.owners.directory import DisplayNames, names_for
from meterbook.core.calendar import LAST_BUCKET_MS, Calendar
from meterbook.core.errors import BadInput
from meterbook.core.measures import MONEY_MEASURES, Sums
from meterbook.core.scope import Scope
from meterbook.core.times import DAY_MS, to_ms
from meterbook.reports.insights.causes import Causes, causes_of
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from meterbook.reports.stats.figures import Measures, measures_of, shown, total_of
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import (
    AnswerMeta,
    Query,
    RangeSelection,
    When,
    make_query,
    meta_of,
)
from meterbook.storage.database import Database
from meterbook.storage.log.scan import Range
from meterbook.storage.transaction import Transaction

_MOVERS_MAX = 5


class ChangeSelection(RangeSelection, kw_only=True):
    previous_start: When | None = None
    previous_end: When | None = None


class Compared(Struct):
    start: datetime
    end: datetime
    totals: Measures


class Mover(Struct):
    id: str
    before_micros: int
    after_micros: int


class SpendChange(Struct):
    """The causes add up to the difference. `movers` has the largest changes of each dimension."""

    current: Compared
    previous: Compared
    difference_micros: int
    causes: Causes
    movers: dict[str, list[Mover]]
    names: DisplayNames
    meta: AnswerMeta


def spend_change(
    db: Database, scope: Scope, selection: ChangeSelection, now_ms: int
) -> SpendChange:
    if (selection.previous_start is None) != (selection.previous_end is None):
        raise BadInput("previous_start, previous_end: give both, or neither")
    with db.read() as tx:
        later = make_query(tx, scope, selection, now_ms)
        if selection.previous_start and selection.previous_end:
            start_ms = later.calendar.parse_edge("previous_start", selection.previous_start, now_ms)
            end_ms = later.calendar.parse_edge("previous_end", selection.previous_end, now_ms)
            if start_ms > end_ms:
                raise BadInput("previous_start: is after previous_end")
        else:
            start_ms, end_ms = range_before(later.calendar, later.start_ms, later.end_ms, now_ms)
        queries = [replace(later, start_ms=start_ms, end_ms=end_ms), later]
        tables = [aggregate(tx, query, MONEY_OVERVIEW, None, ["model"]) for query in queries]
        before, after = ({key[1]: sums for key, sums in table.sums.items()} for table in tables)
        movers = {"model": _movers(before, after)}
        for name in ("project",) if scope.role == "user" else ("project", "account"):
            movers[name] = _movers(*(_spend_by(tx, query, name) for query in queries))
        names = names_for(
            tx, later.org_ids[0], ["account"], [(m.id,) for m in movers.get("account", ())]
        )
    measures, local = measures_of(shown(scope, "occurred")), later.calendar.local
    previous, current = (
        Compared(
            local(query.start_ms), local(query.end_ms), Measures(*measures(total_of(of.values())))
        )
        for query, of in zip(queries, (before, after), strict=True)
    )
    difference = current.totals.amount_micros - previous.totals.amount_micros
    causes = causes_of(before, after)
    return SpendChange(
        current, previous, difference, causes, movers, names, meta_of(later, tables[1].lag)
    )


def range_before(calendar: Calendar, start_ms: int, end_ms: int, now_ms: int) -> Range:
    """What a range is compared with. Only the part of it that has passed counts.

    For a month, or the beginning of one, that is the same part of the month before. Any other
    range is moved back by whole days, so that a morning is compared with a morning.
    """
    start_ms = min(start_ms, LAST_BUCKET_MS - DAY_MS)
    passed_ms = max(start_ms, min(end_ms, now_ms + 1))
    first, last = (calendar.local(ms).replace(tzinfo=None) for ms in (start_ms, passed_ms))

    def instant(local: datetime) -> int:
        return max(0, to_ms(local.replace(tzinfo=calendar.zone)))

    month = calendar.bucket("month", start_ms)
    is_one_day = end_ms == calendar.bucket("day", start_ms)[1]
    if start_ms == month[0] and end_ms <= month[1] and not is_one_day:
        earlier_ms = calendar.floor("month", max(0, start_ms - 1))
        same_part = calendar.local(earlier_ms).replace(tzinfo=None) + (last - first)
        return earlier_ms, start_ms if passed_ms == month[1] else min(start_ms, instant(same_part))
    days = timedelta(days=max(1, min(-((first - last) // timedelta(days=1)), start_ms // DAY_MS)))
    return instant(first - days), min(start_ms, instant(last - days))


def _spend_by(tx: Transaction, query: Query, name: str) -> Mapping[str, Sums]:
    table = aggregate(tx, query, MONEY_OVERVIEW, None, [name], MONEY_MEASURES)
    return {key[1]: sums for key, sums in table.sums.items()}


def _movers(*periods: Mapping[str, Sums]) -> list[Mover]:
    ids = {each for period in periods for each in period}
    found = [Mover(each, *(of.get(each, Sums()).amount_micros for of in periods)) for each in ids]
    moved = [each for each in found if each.before_micros != each.after_micros]
    return sorted(moved, key=lambda m: (-abs(m.after_micros - m.before_micros), m.id))[:_MOVERS_MAX]

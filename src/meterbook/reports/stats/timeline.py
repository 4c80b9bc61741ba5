"""Usage by day, week, month or window."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from meterbook.core.calendar import BUCKETS_MAX, Grain, calendar_for
from meterbook.core.measures import Sums
from meterbook.core.times import DAY_MS, HOUR_MS, PLAN_WINDOW_MS
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from meterbook.reports.stats.figures import total_of
from meterbook.reports.stats.planner import aggregate, check_group_count
from meterbook.reports.stats.query import Query
from meterbook.storage.labels import Filters
from meterbook.storage.transaction import Row, Transaction

PERIODS = ("day", "week", "month", "window")
# These can tell one plan from another. A model or a project has no windows of its own.
_OF_A_PLAN = ("account", "seat", "key", "plan", "provider", "upstream", "source", "client", "team")
# Where a window begins depends on the calls before it, back to the last long pause.
_LOOK_BACK_MS = 7 * DAY_MS


def by_period(
    tx: Transaction,
    query: Query,
    period: str,
    by: Sequence[str],
    only: Collection[str],
    narrowed_to: Filters,
) -> tuple[dict[Row, Sums], int]:
    """Sums under a period's beginning and the values of `by`, and the rollup's lag.

    `narrowed_to` has further filters, which move no window.
    """
    grain: Grain = "month" if period == "month" else "day"
    if period == "window":
        # Providers reset on the hours of UTC, also for someone in India.
        query, grain = replace(query, calendar=calendar_for("UTC")), "hour"
        window_of = _windows(tx, query, by)
    week_of = cache(query.calendar.week)
    parts, lag = defaultdict[Row, list[Sums]](list), 0
    for piece in _pieces(tx, replace(query, filters={**query.filters, **narrowed_to}), grain):
        table = aggregate(tx, piece, MONEY_OVERVIEW, grain, by, only)
        lag = table.lag
        for key, sums in table.sums.items():
            if period == "window":
                key = window_of(key), *key[1:]
            elif period == "week":
                key = week_of(key[0])[0], *key[1:]
            parts[key].append(sums)
        check_group_count(len(parts))
    return {key: total_of(each) for key, each in parts.items()}, lag


def _windows(tx: Transaction, query: Query, by: Sequence[str]) -> Callable[[Row], int]:
    """Make a function from an hour and the values of `by` to the beginning of their window.

    A window opens on the hour of the first call after the last one has closed.
    """
    places = [place for place, name in enumerate(by, 1) if name in _OF_A_PLAN]
    calls = replace(
        query,
        start_ms=max(0, query.start_ms - query.start_ms % DAY_MS - _LOOK_BACK_MS),
        filters={name: values for name, values in query.filters.items() if name in _OF_A_PLAN},
    )
    columns = [by[place - 1] for place in places]
    opened: dict[Row, int] = {}
    starts: dict[Row, int] = {}
    for piece in _pieces(tx, calls, "hour"):
        for key in sorted(aggregate(tx, piece, MONEY_OVERVIEW, "hour", columns, ["executions"])[0]):
            if key[0] >= opened.get(key[1:], -PLAN_WINDOW_MS) + PLAN_WINDOW_MS:
                opened[key[1:]] = key[0]
            starts[key] = opened[key[1:]]
    return lambda key: starts.get((key[0], *(key[place] for place in places))) or key[0]


def _pieces(tx: Transaction, query: Query, grain: Grain) -> Iterator[Query]:
    """A range with too many buckets for one series is read by the months that have usage."""
    bucket_ms = HOUR_MS if grain == "hour" else DAY_MS
    if grain == "month" or query.end_ms - query.start_ms < (BUCKETS_MAX - 2) * bucket_ms:
        yield query
        return
    for (month_ms,) in sorted(aggregate(tx, query, MONEY_OVERVIEW, "month").sums):
        end_ms = query.calendar.bucket("month", month_ms)[1]
        yield replace(
            query, start_ms=max(query.start_ms, month_ms), end_ms=min(query.end_ms, end_ms)
        )


def whole_periods(query: Query, period: str) -> Query:
    """The range to use when none is given. Thirty days would begin with a part of a month."""
    calendar, start_ms = query.calendar, query.end_ms
    for _ in range(12 if period in ("week", "month") else 0):
        before_ms = max(0, start_ms - 1)
        start_ms = (
            calendar.week(before_ms)[0] if period == "week" else calendar.floor("month", before_ms)
        )
    return replace(query, start_ms=min(query.start_ms, start_ms))

"""What this month will cost, if the last four weeks are a guide."""

from collections.abc import Sequence
from datetime import datetime
from fractions import Fraction
from itertools import dropwhile, pairwise
from math import isqrt
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from meterbook.core.measures import MONEY_MEASURES, Sums
from meterbook.core.scope import Scope
from meterbook.core.times import DAY_MS
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import AnswerMeta, RangeSelection, Selection, make_query, meta_of
from meterbook.storage.database import Database

_WEEK, _DAYS = 7, 28
# How many standard deviations the range reaches on each side.
_REACH = 2


class Forecast(Struct):
    """For the whole month. With under a week of history, the three estimates are null."""

    start: datetime
    end: datetime
    spent_micros: int
    expected_micros: int | None
    low_micros: int | None
    high_micros: int | None
    meta: AnswerMeta


class Estimate(NamedTuple):
    micros: int
    margin_micros: int


def forecast(db: Database, scope: Scope, selection: Selection, now_ms: int) -> Forecast:
    up_to_now = RangeSelection(org_id=selection.org_id, tz=selection.tz, filters=selection.filters)
    with db.read() as tx:
        query = make_query(tx, scope, up_to_now, now_ms)
        calendar = query.calendar
        month, today = calendar.bucket("month", now_ms), calendar.bucket("day", now_ms)
        start_ms = min(month[0], calendar.floor("day", now_ms - (_DAYS + 1) * DAY_MS))
        whole = replace(query, start_ms=start_ms, end_ms=month[1])
        table = aggregate(tx, whole, MONEY_OVERVIEW, "day", only=MONEY_MEASURES)
    daily = {at: table.sums.get((at,), Sums()).amount_micros for at in table.bucket_starts}
    spent = sum(micros for at, micros in daily.items() if at >= month[0])
    ahead = [Fraction(today[1] - now_ms, today[1] - today[0])]
    ahead += [Fraction(1) for at in daily if at > now_ms]
    rest = estimate([micros for at, micros in daily.items() if at < today[0]], ahead)
    figures = (
        [None] * 3
        if rest is None
        else [spent + max(0, rest.micros + n * rest.margin_micros) for n in (0, -1, 1)]
    )
    expected, low, high = figures
    return Forecast(
        calendar.local(month[0]),
        calendar.local(month[1]),
        spent,
        expected,
        low,
        high,
        meta_of(query, table.lag),
    )


def estimate(past: Sequence[int], ahead: Sequence[Fraction]) -> Estimate | None:
    """`past` is each day's spend. `ahead` is how much of each following day is to be counted.

    A day is expected to cost the mean of its weekday. The margin has the scatter of single days,
    and of the weeks' level, which moves all days together.
    """
    days = list(dropwhile(lambda micros: not micros, past))[-_DAYS:]
    if len(days) < _WEEK:
        return None
    alike = [days[(len(days) + n) % _WEEK :: _WEEK] for n in range(_WEEK)]
    means = [Fraction(sum(each), len(each)) for each in alike]
    expected = sum((share * means[n % _WEEK] for n, share in enumerate(ahead)), Fraction())
    weeks = [sum(days[end - _WEEK : end]) for end in range(len(days), _WEEK - 1, -_WEEK)]
    if len(weeks) < 2:  # one week says nothing of how weeks differ
        return Estimate(round(expected), round(expected / 2))
    squares = sum(
        (micros - mean) ** 2 for each, mean in zip(alike, means, strict=True) for micros in each
    )
    count, steps = sum(ahead), [(a - b) ** 2 for a, b in pairwise(weeks)]
    of_days = count * squares / (len(days) - _WEEK)
    of_level = (count / _WEEK) ** 2 * Fraction(sum(steps), len(steps))
    return Estimate(round(expected), _REACH * isqrt(round(of_days + of_level)))

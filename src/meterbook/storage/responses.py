"""Finds the executions that share a response's id."""

from bisect import bisect, bisect_left
from collections.abc import Iterable, Iterator, Mapping

from sqlalchemy import ColumnElement, and_, func, or_, select

from meterbook.core.execution import Execution
from meterbook.core.times import DAY_MS
from meterbook.storage.days import days_near, event_day, stored_days
from meterbook.storage.execution_rows import (
    EVENT_TIME,
    KEYS_PER_RESPONSE,
    SELECT_EXECUTIONS,
    response_key,
)
from meterbook.storage.hints import HAS_RESPONSE, unplanned
from meterbook.storage.lookup import load
from meterbook.storage.schema import facts
from meterbook.storage.transaction import Transaction

_LAST = KEYS_PER_RESPONSE - 1
_others = facts.alias()
_KEY, _DAY = _others.c.response_key, event_day(_others)


def with_rivals(tx: Transaction, keys: Iterable[tuple[int, int]], reach_ms: int) -> set[int]:
    """Each key comes with a time. Returns those whose response another source has near that."""
    days = {(day, key) for key, at_ms in keys for day in days_near(at_ms, reach_ms)}
    if not days:
        return set()
    wanted = tx.table_of([_KEY] * 2, sorted(days))
    day_no, own = wanted.c
    first = own.bitwise_and(~_LAST)

    def has_any(low: ColumnElement[int], high: ColumnElement[int]) -> ColumnElement[bool]:
        found = select(_KEY).where(HAS_RESPONSE, day_no == _DAY, _KEY.between(low, high))
        return found.correlate(wanted).exists()

    # Nearly every id is new, which the first probe shows. The other two keep the cost the same
    # for a vendor that gives all its replies one id.
    has_rival = or_(has_any(first, own - 1), has_any(own + 1, first + _LAST))
    return set(tx.values(select(own).where(has_any(first, first + _LAST), has_rival)))


def by_response(tx: Transaction, times: Mapping[int, tuple[int, int]]) -> list[Execution]:
    """For a key of each response, the first and the last `event_time` that are wanted."""
    if not times:
        return []
    days = stored_days(tx)
    wanted = tx.table_of(
        [_KEY] * 4,
        [
            (key & ~_LAST, first_ms, last_ms, day_no)
            for key, (first_ms, last_ms) in times.items()
            for day_no in days[
                bisect_left(days, first_ms // DAY_MS) : bisect(days, last_ms // DAY_MS)
            ]
        ],
    )
    at = _others.c.request_ms + _others.c.event_offset_ms
    is_near = unplanned(at.between(wanted.c.c1, wanted.c.c2))
    is_same = _KEY.between(wanted.c.c0, wanted.c.c0 + _LAST)
    of_response = and_(HAS_RESPONSE, wanted.c.c3 == _DAY, is_same, is_near)
    ids = select(_others.c.fact_id).select_from(wanted.outerjoin(_others, of_response))
    return load(tx, SELECT_EXECUTIONS.where(facts.c.fact_id.in_(ids)))


def of_response_id(tx: Transaction, org_id: str, response_id: str) -> list[Execution]:
    found = by_response(tx, {response_key(org_id, response_id): (0, 2**62)})
    return [e for e in found if (e.org_id, e.response_id) == (org_id, response_id)]


def shared_responses(tx: Transaction) -> Iterator[dict[int, tuple[int, int]]]:
    """In pages, each response that several sources have reported, as `by_response` takes it."""
    response = facts.c.response_key.bitwise_and(~_LAST).label("response")
    low, high = func.min(facts.c.response_key), func.max(facts.c.response_key)
    found = select(response, func.min(EVENT_TIME), func.max(EVENT_TIME)).where(HAS_RESPONSE)
    for page in tx.pages(found.group_by("response").having(low != high), 1_000):
        yield {key: (first_ms, last_ms) for key, first_ms, last_ms in page}

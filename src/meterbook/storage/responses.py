"""Finds the executions that share a response's id."""

from collections.abc import Collection, Iterator, Mapping

from sqlalchemy import ColumnElement, and_, func, or_, select

from meterbook.core.execution import Execution
from meterbook.storage.execution_rows import KEYS_PER_RESPONSE, SELECT_EXECUTIONS, response_key
from meterbook.storage.hints import HAS_RESPONSE, unplanned
from meterbook.storage.lookup import load
from meterbook.storage.schema import facts
from meterbook.storage.transaction import Transaction

_LAST = KEYS_PER_RESPONSE - 1
_others = facts.alias()
_KEY = _others.c.response_key


def with_rivals(tx: Transaction, keys: Collection[int]) -> set[int]:
    """Those of the keys whose response is also stored from another source."""
    if not keys:
        return set()
    wanted = tx.table_of([_KEY, _KEY], [(key & ~_LAST, key) for key in sorted(keys)])
    first, own = wanted.c.c0, wanted.c.c1

    def has_any(low: ColumnElement[int], high: ColumnElement[int]) -> ColumnElement[bool]:
        return select(_KEY).where(HAS_RESPONSE, _KEY.between(low, high)).correlate(wanted).exists()

    # Nearly every id is new, which the first probe shows. The other two keep the cost the same
    # for a vendor that gives all its replies one id.
    has_rival = or_(has_any(first, own - 1), has_any(own + 1, first + _LAST))
    return set(tx.values(select(own).where(has_any(first, first + _LAST), has_rival)))


def by_response(tx: Transaction, times: Mapping[int, tuple[int, int]]) -> list[Execution]:
    """For a key of each response, the first and the last `event_time` that are wanted."""
    if not times:
        return []
    wanted = tx.table_of([_KEY] * 3, [(key & ~_LAST, *span) for key, span in times.items()])
    at = _others.c.request_ms + _others.c.event_offset_ms
    is_near = unplanned(at.between(wanted.c.c1, wanted.c.c2))
    of_response = and_(HAS_RESPONSE, _KEY.between(wanted.c.c0, wanted.c.c0 + _LAST), is_near)
    ids = select(_others.c.fact_id).select_from(wanted.outerjoin(_others, of_response))
    return load(tx, SELECT_EXECUTIONS.where(facts.c.fact_id.in_(ids)))


def of_response_id(tx: Transaction, org_id: str, response_id: str) -> list[Execution]:
    found = by_response(tx, {response_key(org_id, response_id): (0, 2**62)})
    return [e for e in found if (e.org_id, e.response_id) == (org_id, response_id)]


def shared_responses(tx: Transaction) -> Iterator[list[int]]:
    """In pages, a key of each response that several sources have reported."""
    response = facts.c.response_key.bitwise_and(~_LAST).label("response")
    low, high = func.min(facts.c.response_key), func.max(facts.c.response_key)
    found = select(response).where(HAS_RESPONSE).group_by("response").having(low != high)
    return ([row[0] for row in page] for page in tx.pages(found, 1_000))

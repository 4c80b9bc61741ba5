"""Finds stored executions."""

from collections.abc import Collection, Set
from typing import NamedTuple

from sqlalchemy import Select, exists, select, tuple_

from meterbook.core.errors import Conflict, NotFound
from meterbook.core.execution import Execution
from meterbook.core.text import check_name
from meterbook.core.times import HOUR_MS
from meterbook.storage.days import days_near, request_day
from meterbook.storage.event_keys import EventName, ids_under, keys_of
from meterbook.storage.execution_rows import SELECT_EXECUTIONS, from_row
from meterbook.storage.hints import OPENS_REQUEST, unplanned
from meterbook.storage.schema import fact_days, facts, orgs
from meterbook.storage.transaction import Transaction


class RequestRef(NamedTuple):
    org_id: str
    request_ms: int
    request_no: int


REQUEST_COLUMNS = (facts.c.org_no, facts.c.request_ms, facts.c.request_no)
_DIGEST = facts.c.request_digest


def load(tx: Transaction, statement: Select[*tuple[object, ...]]) -> list[Execution]:
    return [from_row(row) for row in tx.rows(statement)]


def by_id(tx: Transaction, fact_ids: Collection[int]) -> list[Execution]:
    wanted = tx.one_of(facts.c.fact_id, fact_ids)
    return load(tx, SELECT_EXECUTIONS.where(wanted).order_by(facts.c.fact_id))


def by_event(tx: Transaction, names: Set[EventName]) -> list[Execution]:
    """Found through the events' keys, which spares the facts an index of their own."""
    if not names:
        return []
    found = load(tx, SELECT_EXECUTIONS.where(facts.c.fact_id.in_(ids_under(tx, names))))
    return [e for e in found if (e.org_id, e.event_id) in names]


def one_by_event(tx: Transaction, org_id: str, event_id: str) -> Execution:
    if found := by_event(tx, {(org_id, check_name("event_id", event_id))}):
        return found[0]
    if keys_of(tx, [(org_id, event_id)]):
        raise Conflict("event_id: the event is stored but not projected yet")
    raise NotFound("event_id: there is no such event")


def by_request(
    tx: Transaction, requests: Collection[RequestRef]
) -> dict[RequestRef, list[Execution]]:
    """Every execution of each request, those that have left the totals included."""
    found: dict[RequestRef, list[Execution]] = {request: [] for request in requests}
    if found:
        keys = tx.table_of([orgs.c.org_id, *REQUEST_COLUMNS[1:]], found)
        org_no = select(orgs.c.org_no).where(orgs.c.org_id == keys.c.c0).scalar_subquery()
        wanted = tuple_(*REQUEST_COLUMNS).in_(select(org_no, keys.c.c1, keys.c.c2))
        for execution in load(tx, SELECT_EXECUTIONS.where(wanted)):
            found[request_of(execution)].append(execution)
    return found


def last_openers(tx: Transaction, wanted: Collection[tuple[int, int]]) -> list[Execution]:
    """For each `request_digest`, the execution that last opened a request with it.

    Each comes with a time. It is left out if no request with it is within an hour of such a time.
    """
    near = {(day, digest) for digest, at_ms in wanted for day in days_near(at_ms, HOUR_MS)}
    last = {e.request_digest: e for e in _openers(tx, near)}
    if last:
        # Events can come in any order, so the last to be opened may be on any other day.
        keys = tx.table_of([_DIGEST] * 2, [(digest, e.request_no) for digest, e in last.items()])
        day_no, is_later = fact_days.c.day_no, facts.c.request_no > keys.c.c1
        has_later = exists().where(
            OPENS_REQUEST, request_day() == day_no, keys.c.c0 == _DIGEST, is_later
        )
        later = select(day_no, keys.c.c0).join_from(
            keys, fact_days, fact_days.c.last_request_no > keys.c.c1
        )
        days = tx.rows(later.where(unplanned(has_later.correlate(keys, fact_days))))
        last |= {e.request_digest: e for e in _openers(tx, set(map(tuple, days)))}
    return list(last.values())


def _openers(tx: Transaction, wanted: Collection[tuple[int, int]]) -> list[Execution]:
    """The last for each day and digest, in the order opened."""
    if not wanted:
        return []
    # This is one probe of the index for each, however often a sender has reused an id.
    keys = tx.table_of([_DIGEST] * 2, sorted(wanted))
    last_opener = (
        select(facts.c.fact_id)
        .where(OPENS_REQUEST, request_day() == keys.c.c0, keys.c.c1 == _DIGEST)
        .order_by(facts.c.request_no.desc())
        .limit(1)
        .correlate(keys)
        .scalar_subquery()
    )
    openers = select(last_opener).select_from(keys)
    found = load(tx, SELECT_EXECUTIONS.where(facts.c.fact_id.in_(openers)))
    return sorted(found, key=lambda e: e.request_no)


def request_of(execution: Execution) -> RequestRef:
    return RequestRef(execution.org_id, execution.request_ms, execution.request_no)

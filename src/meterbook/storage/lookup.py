"""Finds stored executions."""

from collections.abc import Collection, Iterator, Set
from typing import NamedTuple

from sqlalchemy import Select, select, tuple_

from meterbook.core.errors import Conflict, NotFound
from meterbook.core.execution import Execution
from meterbook.core.text import check_name
from meterbook.storage.event_keys import EventName, digest_of_name, ids_under, keys_of
from meterbook.storage.execution_rows import IS_CURRENT, SELECT_EXECUTIONS, from_row
from meterbook.storage.orgs import is_of
from meterbook.storage.schema import book_rows, orgs
from meterbook.storage.transaction import Transaction


class RequestRef(NamedTuple):
    org_id: str
    request_ms: int
    request_no: int


_row = book_rows.c
REQUEST_COLUMNS = (_row.org_no, _row.request_ms, _row.request_no)


def load(tx: Transaction, statement: Select[*tuple[object, ...]]) -> list[Execution]:
    return [from_row(row) for row in tx.rows(statement)]


def by_id(tx: Transaction, fact_ids: Collection[int]) -> list[Execution]:
    if not fact_ids:
        return []
    wanted = tx.one_of(_row.fact_id, fact_ids)
    return load(tx, SELECT_EXECUTIONS.where(wanted).order_by(_row.fact_id))


def by_event(tx: Transaction, names: Set[EventName]) -> list[Execution]:
    """Found through the events' keys, which spares the rows an index of their own."""
    if not names:
        return []
    found = load(tx, SELECT_EXECUTIONS.where(_row.fact_id.in_(ids_under(tx, names))))
    digests = set(map(digest_of_name, names)) if found else set()
    return [e for e in found if digest_of_name((e.org_id, e.event_id)) in digests]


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


def pages_in(tx: Transaction, org_id: str, start_ms: int, end_ms: int) -> Iterator[list[Execution]]:
    """The executions of the requests in a range of time, request by request."""
    row = book_rows.c
    within = (is_of(row.org_no, [org_id]), row.request_ms.between(start_ms, end_ms - 1))
    for page in tx.pages(SELECT_EXECUTIONS.where(*within).order_by(*REQUEST_COLUMNS)):
        yield [from_row(row) for row in page]


def event_ids_of(tx: Transaction, fact_ids: Collection[int]) -> dict[int, str]:
    wanted = (tx.one_of(_row.fact_id, fact_ids), IS_CURRENT)
    return dict(map(tuple, tx.rows(select(_row.fact_id, _row.event_id).where(*wanted))))


def request_of(execution: Execution) -> RequestRef:
    return RequestRef(execution.org_id, execution.request_ms, execution.request_no)

"""Finds what an id stands for, when a person gives back one that we have shown."""

from collections.abc import Sequence
from itertools import chain

from sqlalchemy import select

from meterbook.core.errors import Conflict, Forbidden, NotFound
from meterbook.core.execution import Execution
from meterbook.storage import lookup
from meterbook.storage.days import request_day, stored_days
from meterbook.storage.execution_rows import KEYS_PER_REQUEST_ID, SELECT_EXECUTIONS, request_key
from meterbook.storage.hints import HAS_GIVEN_ID, OPENS_REQUEST
from meterbook.storage.labels import Values
from meterbook.storage.ledger import GENERATED_ID_PREFIX
from meterbook.storage.orgs import is_of
from meterbook.storage.responses import of_response_id
from meterbook.storage.schema import facts, ledger
from meterbook.storage.transaction import Transaction

_FOUND_MAX = 10_000
_NAMED_MAX = 3


def with_id(tx: Transaction, org_id: str, any_id: str) -> list[Execution]:
    """An execution of each request that an event's, entry's, response's or request's id names."""
    found = lookup.by_event(tx, {(org_id, any_id)})
    for finder in (_of_entry, of_response_id, _of_request_id):
        found += finder(tx, org_id, any_id)
    # A witness that was set aside leads to the one that counts.
    for response_id in {e.response_id for e in found if e.set_aside == "duplicate"} - {any_id}:
        found += of_response_id(tx, org_id, response_id)
    return found


def find_executions(
    tx: Transaction, org_id: str, any_id: str, accounts: Values | None = None
) -> list[Execution]:
    """The execution that an event's or an entry's id names, or all of one request's.

    With `accounts`, not even an error names an execution of any other account.
    """
    try:
        found = [lookup.one_by_event(tx, org_id, any_id)]
    except NotFound:
        found = _of_entry(tx, org_id, any_id) or [
            e for e in of_response_id(tx, org_id, any_id) if not e.set_aside
        ]
        found = found or _of_request_id(tx, org_id, any_id)
    if not found:
        raise NotFound("event_id: there is no such event, request or charge")
    if not (found := [e for e in found if accounts is None or e.dimensions.account in accounts]):
        raise Forbidden("account: is not in the team that this token is for")
    by_request = {e.request_no or -e.fact_id: e for e in found}
    if len(by_request) > 1:
        raise several("requests have that id", list(by_request.values()))
    return found


def several(problem: str, executions: Sequence[Execution]) -> Conflict:
    named = ", ".join(e.event_id for e in executions[:_NAMED_MAX])
    return Conflict(f"event_id: several {problem}; name an event, such as {named}")


def _of_entry(tx: Transaction, org_id: str, entry_id: str) -> list[Execution]:
    number = entry_id.removeprefix(GENERATED_ID_PREFIX)
    wanted = select(ledger.c.fact_id).where(is_of(ledger.c.org_no, [org_id]))
    if number != entry_id and number.isascii() and number.isdigit() and len(number) < 19:
        wanted = wanted.where(ledger.c.entry_no == int(number))
    else:
        wanted = wanted.where(HAS_GIVEN_ID, ledger.c.given_id == entry_id)
    return lookup.by_id(tx, tx.values(wanted))


def _of_request_id(tx: Transaction, org_id: str, request_id: str) -> list[Execution]:
    first = request_key(org_id, request_id)
    of_id = facts.c.request_digest.between(first, first + KEYS_PER_REQUEST_ID - 1)
    found = lookup.load(
        tx,
        SELECT_EXECUTIONS.where(
            OPENS_REQUEST, tx.one_of(request_day(), stored_days(tx)), of_id
        ).limit(_FOUND_MAX),
    )
    own = [e for e in found if (e.org_id, e.request_id) == (org_id, request_id)]
    requests = lookup.by_request(tx, {lookup.request_of(e) for e in own if e.request_no})
    whole = {e.fact_id: e for e in chain(own, *requests.values()) if e.set_aside != "undone"}
    return [whole[fact_id] for fact_id in sorted(whole)]

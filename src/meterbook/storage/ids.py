"""Finds what an id stands for, when a person gives back one that we have shown."""

from collections.abc import Sequence
from itertools import chain

from meterbook.core.errors import Conflict, Forbidden, NotFound
from meterbook.core.execution import Execution
from meterbook.storage import lookup
from meterbook.storage.id_runs import with_request_id
from meterbook.storage.labels import Filters, matches
from meterbook.storage.ledger import entry_with_id
from meterbook.storage.responses import of_response_id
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
    tx: Transaction, org_id: str, any_id: str, of_team: Filters | None = None
) -> list[Execution]:
    """The execution that an event's or an entry's id names, or all of one request's.

    With `of_team`, not even an error names an execution of any other team.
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
    if not (found := [e for e in found if matches(e, of_team or {})]):
        raise Forbidden("account: is not in the team that this token is for")
    by_request = {e.request_no or -e.fact_id: e for e in found}
    if len(by_request) > 1:
        raise several("requests have that id", list(by_request.values()))
    return found


def several(problem: str, executions: Sequence[Execution]) -> Conflict:
    named = ", ".join(e.event_id for e in executions[:_NAMED_MAX])
    return Conflict(f"event_id: several {problem}; name an event, such as {named}")


def _of_entry(tx: Transaction, org_id: str, entry_id: str) -> list[Execution]:
    entry = entry_with_id(tx, org_id, entry_id)
    return lookup.by_id(tx, [entry.fact_id]) if entry and entry.fact_id else []


def _of_request_id(tx: Transaction, org_id: str, request_id: str) -> list[Execution]:
    found = lookup.by_id(tx, with_request_id(tx, org_id, request_id)[:_FOUND_MAX])
    own = [e for e in found if (e.org_id, e.request_id) == (org_id, request_id)]
    requests = lookup.by_request(tx, {lookup.request_of(e) for e in own if e.request_no})
    whole = {e.fact_id: e for e in chain(own, *requests.values()) if e.set_aside != "undone"}
    return [whole[fact_id] for fact_id in sorted(whole)]

"""One page of raw events: what they change, and the storing of it."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from meterbook.books.projector.alike import link_alike
from meterbook.books.projector.calls import Calls
from meterbook.books.projector.context import load_for
from meterbook.books.projector.decide import revised
from meterbook.books.projector.repeats import Repeats
from meterbook.books.quotas.snapshots import store_observed_quotas
from meterbook.core.dimensions import ORG_ACCOUNT
from meterbook.core.events.decoding import decode_checked
from meterbook.core.events.event import UsageEvent
from meterbook.core.execution import Execution
from meterbook.core.text import describe
from meterbook.storage import lookup
from meterbook.storage.event_keys import digest_of_name, with_revisions
from meterbook.storage.event_queue import dequeue, waiting_ids
from meterbook.storage.holds import store_holds
from meterbook.storage.ledger import add_to_balance, read_balances
from meterbook.storage.log.head import Head
from meterbook.storage.proxy_streams import note_projected
from meterbook.storage.raw_events import DAMAGED, json_of
from meterbook.storage.transaction import Transaction


class Waiting(NamedTuple):
    """Raw events in the order stored, and the executions that they revise."""

    ods_ids: list[int]
    events: list[UsageEvent]
    earlier: list[Execution]


class Page(NamedTuple):
    ods_ids: list[int]
    events: list[UsageEvent]
    calls: Calls
    # Why each of the other events could not be projected, by its `ods_id`.
    failures: dict[int, str]
    # What each execution holds from now on, if that may have changed.
    holds: dict[int, int]


def load_waiting(tx: Transaction, wanted: Sequence[int]) -> Waiting:
    """Those of the wanted events that have not been projected meanwhile."""
    ods_ids = waiting_ids(tx, wanted)
    if len(raws := json_of(tx, ods_ids)) < len(ods_ids):
        raise ValueError(DAMAGED)
    events = [decode_checked(raws[ods_id]) for ods_id in ods_ids]
    # Only an event that has a later revision can have an execution already.
    names = with_revisions(tx, ((e.org_id, e.event_id) for e in events))
    earlier = lookup.by_event(tx, names)
    if names - {(e.org_id, e.event_id) for e in earlier} and earlier:
        # An erasure may have hidden the id, in the event or in its execution.
        ids = {digest_of_name((e.org_id, e.event_id)): e.event_id for e in earlier}
        for event in events:
            if (name := (event.org_id, event.event_id)) in names:
                event.event_id = ids.get(digest_of_name(name), event.event_id)
    return Waiting(ods_ids, events, earlier)


def decide_page(tx: Transaction, head: Head, waiting: Waiting) -> Page:
    """This writes nothing."""
    ods_ids, events, earlier = waiting
    fact_ids = {(e.org_id, e.event_id): e.fact_id for e in earlier}
    revisions = [e for e in events if (e.org_id, e.event_id) in fact_ids]
    firsts = [e for e in events if (e.org_id, e.event_id) not in fact_ids]
    linked = link_alike(tx, events, earlier)
    loaded = load_for(tx, head, firsts, earlier, revisions, linked=linked)
    controls, prices, calls = loaded.labeller.controls, loaded.prices, loaded.calls

    accounts = {(e.org_id, account) for e in events for account in (e.account_id, ORG_ACCOUNT)}
    accounts.update((e.org_id, e.dimensions.account) for e in earlier)
    accounts.update((org, c.claim.account_id) for (org, _), of in controls.items() for c in of)
    balances = read_balances(tx, [(org_id, account or "") for org_id, account in accounts])

    for stored, response_id in linked:
        calls.change(stored, replace(stored, response_id=response_id), "witness")
    page = Page([], [], calls, {}, {})
    repeats = Repeats(loaded, events, balances)
    for ods_id, event in zip(ods_ids, events, strict=True):
        try:
            if repeats.book(ods_id, event):
                page.ods_ids.append(ods_id)
                page.events.append(event)
                continue
            fact_id = fact_ids.get(name := (event.org_id, event.event_id))
            if (old := calls.latest(fact_id) if fact_id else None) is None:
                new = loaded.first_projection(ods_id, event)
            else:
                new = revised(old, event, prices) if (event.revision or 0) > old.revision else old
            spend_micros = new.net_micros - (old.net_micros if old else 0)
            add_to_balance(balances, (new.org_id, new.dimensions.account), -spend_micros)
        except Exception as error:
            # Nothing has been changed yet, so the rest of the page can go on without this event.
            page.failures[ods_id] = describe(error)
            continue
        if new is not old:
            calls.change(old, new, "revision" if old else "new")
            fact_ids[name] = new.fact_id
            if new.dimensions.source == "proxy" and (old or event.hold_micros):
                page.holds[new.fact_id] = event.hold_micros or 0
        page.ods_ids.append(ods_id)
        page.events.append(event)
    calls.finish()
    calls.change_set.rows.find_numbers(tx)
    return page


def store_page(tx: Transaction, page: Page, head: Head) -> None:
    """`head` is the log's, whose lock the caller holds."""
    page.calls.store(tx, head)
    if dequeue(tx, page.ods_ids) != len(page.ods_ids):
        raise RuntimeError("a projected event was not waiting")
    store_observed_quotas(tx, page.events)
    note_projected(tx, page.events)
    store_holds(tx, page.holds)

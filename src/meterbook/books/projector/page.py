"""One page of raw events: what they change, and the storing of it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from meterbook.books.ledger.booking import find_numbers, store_sums, write_rows
from meterbook.books.ledger.change_set import ChangeSet
from meterbook.books.prices.price_book import PriceBook
from meterbook.books.projector.decide import revised
from meterbook.books.projector.loading import load_for
from meterbook.books.quotas.snapshots import store_observed_quotas
from meterbook.core.digests import digest64
from meterbook.core.dimensions import ORG_ACCOUNT
from meterbook.core.events.decoding import decode_checked
from meterbook.core.events.event import UsageEvent
from meterbook.core.execution import Execution
from meterbook.core.text import describe
from meterbook.storage import lookup
from meterbook.storage.event_queue import dequeue, waiting_among
from meterbook.storage.holds import store_holds
from meterbook.storage.ledger import add_to_balance, read_balances
from meterbook.storage.log.head import Head
from meterbook.storage.numbering import Numbering
from meterbook.storage.proxy_streams import note_projected
from meterbook.storage.raw_events import DAMAGED, json_of
from meterbook.storage.transaction import Transaction


class Waiting(NamedTuple):
    """Raw events in the order stored, and the executions that they revise."""

    ods_ids: list[int]
    events: list[UsageEvent]
    earlier: list[Execution]

    def without(self, places: Collection[int]) -> "Waiting":
        if not places:
            return self
        kept = [n for n in range(len(self.events)) if n not in places]
        names = {(self.events[n].org_id, self.events[n].event_id) for n in kept}
        earlier = [e for e in self.earlier if (e.org_id, e.event_id) in names]
        return Waiting([self.ods_ids[n] for n in kept], [self.events[n] for n in kept], earlier)


class Page(NamedTuple):
    ods_ids: list[int]
    events: list[UsageEvent]
    prices: PriceBook
    change_set: ChangeSet
    numbering: Numbering
    # Why each of the other events could not be projected, by its `ods_id`.
    failures: dict[int, str]
    # What each execution holds from now on, if that may have changed.
    holds: dict[int, int]


def load_waiting(tx: Transaction, wanted: Sequence[int]) -> Waiting:
    """Those of the wanted events that have not been projected meanwhile."""
    ods_ids = sorted(waiting_among(tx, wanted))
    if len(raws := json_of(tx, ods_ids)) < len(ods_ids):
        raise ValueError(DAMAGED)
    events = [decode_checked(raws[ods_id]) for ods_id in ods_ids]
    return Waiting(ods_ids, events, lookup.by_event(tx, {(e.org_id, e.event_id) for e in events}))


def keys_of(waiting: Waiting) -> list[set[int]]:
    """For each event, a digest of every id through which it can bear on another."""

    def digests(org_id: str, *ids: str | None) -> set[int]:
        return {digest64((org_id, each)) for each in ids if each}

    stored = {(e.org_id, e.event_id): (e.request_id, e.response_id) for e in waiting.earlier}
    return [
        digests(
            e.org_id,
            e.event_id,
            e.request_id,
            e.response_id,
            *stored.get((e.org_id, e.event_id), ()),
        )
        for e in waiting.events
    ]


def decide_page(tx: Transaction, head: Head, waiting: Waiting) -> Page:
    """This writes nothing."""
    ods_ids, events, earlier = waiting
    fact_ids = {(e.org_id, e.event_id): e.fact_id for e in earlier}
    revisions = [e for e in events if (e.org_id, e.event_id) in fact_ids]
    firsts = [e for e in events if (e.org_id, e.event_id) not in fact_ids]
    loaded = load_for(tx, head, firsts, earlier, revisions)
    controls, prices, calls = loaded.labeller.controls, loaded.prices, loaded.calls

    accounts = {(e.org_id, account) for e in events for account in (e.account_id, ORG_ACCOUNT)}
    accounts.update((e.org_id, e.dimensions.account) for e in earlier)
    accounts.update((org, c.claim.account_id) for (org, _), of in controls.items() for c in of)
    balances = read_balances(tx, [(org_id, account or "") for org_id, account in accounts])

    page = Page([], [], prices, calls.change_set, Numbering(), {}, {})
    for ods_id, event in zip(ods_ids, events, strict=True):
        fact_id = fact_ids.get(name := (event.org_id, event.event_id))
        old = calls.latest(fact_id) if fact_id else None
        try:
            if old is None:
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
    find_numbers(tx, page.change_set, page.numbering)
    return page


def store_page(tx: Transaction, page: Page) -> None:
    page.numbering.complete(tx)
    write_page(tx, page)
    store_totals(tx, page)


def write_page(tx: Transaction, page: Page) -> None:
    """The rows that are this page's alone."""
    write_rows(tx, page.change_set, page.numbering)


def store_totals(tx: Transaction, page: Page) -> None:
    """The rows that any page may change."""
    if dequeue(tx, page.ods_ids) != len(page.ods_ids):
        raise RuntimeError("a projected event was not waiting")
    page.prices.store_cards(tx)
    store_observed_quotas(tx, page.events)
    note_projected(tx, page.events)
    store_holds(tx, page.holds)
    store_sums(tx, page.change_set)

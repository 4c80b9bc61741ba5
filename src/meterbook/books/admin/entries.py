"""The entries that an admin posts: top-ups, adjustments and refunds."""

from copy import copy
from typing import Annotated, Literal

from msgspec import Meta, Struct

from meterbook.books.ledger.booking import load_change_set
from meterbook.books.projector.calls import whole_calls
from meterbook.core.errors import BadInput, Conflict
from meterbook.core.money import AMOUNT_MICROS_MAX
from meterbook.core.scope import Scope
from meterbook.core.text import MESSAGE_LENGTH_MAX, Id, Name, check_storable
from meterbook.core.times import Clock
from meterbook.storage import lookup
from meterbook.storage.appending import post_entries
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.erasures import ANONYMOUS, refuse_erased
from meterbook.storage.event_keys import hidden_id
from meterbook.storage.ledger import (
    GENERATED_ID_PREFIX,
    Entry,
    EntryItem,
    entry_item,
    entry_with_id,
)
from meterbook.storage.log.head import Head, begin_booking
from meterbook.storage.transaction import Transaction

Reason = Annotated[str, Meta(max_length=MESSAGE_LENGTH_MAX)]


class EntryRequest(Struct, forbid_unknown_fields=True):
    """A top-up or an adjustment names `account_id`; a refund names `event_id`."""

    entry_id: Id
    kind: Literal["topup", "adjustment", "refund"]
    amount_micros: Annotated[int, Meta(ge=-AMOUNT_MICROS_MAX, le=AMOUNT_MICROS_MAX)]
    org_id: Name | None = None
    account_id: Name | None = None
    event_id: Id | None = None
    reason: Reason | None = None


def post_entry(db: Database, scope: Scope, request: EntryRequest, clock: Clock) -> EntryItem:
    """Book an entry once. The same request again returns the entry that it made."""
    org_id = scope.administered(request.org_id)
    _check(request)
    with db.write() as tx:
        head = begin_booking(tx, clock)
        refuse_erased(tx, org_id, [request.account_id or ""])
        if booked := _already_booked(tx, org_id, request):
            return booked
        book = _refund if request.kind == "refund" else _change_balance
        item = _item(tx, book(tx, head, org_id, request))
        record_change(
            tx,
            scope,
            org_id,
            f"ledger.{request.kind}",
            item.event_id or item.account_id,
            amount_micros=request.amount_micros,
            reason=request.reason,
        )
        return item


def _check(request: EntryRequest) -> None:
    for field in request.__struct_fields__:
        check_storable(field, getattr(request, field))
    if request.entry_id.startswith(GENERATED_ID_PREFIX):
        raise BadInput(f"entry_id: the prefix {GENERATED_ID_PREFIX} is reserved")
    if request.amount_micros == 0:
        raise BadInput("amount_micros: must not be zero")
    if request.amount_micros < 0 and request.kind != "adjustment":
        raise BadInput("amount_micros: must be above zero; only an adjustment takes credit away")
    if request.kind == "refund":
        if request.event_id is None:
            raise BadInput("event_id: a refund must name the execution")
    elif request.account_id is None:
        raise BadInput(f'account_id: is required for a {request.kind}; "" is the org\'s own')
    elif request.event_id is not None:
        raise BadInput("event_id: only a refund names an execution")


def _already_booked(tx: Transaction, org_id: str, request: EntryRequest) -> EntryItem | None:
    if (entry := entry_with_id(tx, org_id, request.entry_id)) is None:
        return None
    item, calls = _item(tx, entry), whole_calls(tx, lookup.by_id(tx, [entry.fact_id]))
    # An erasure may have changed the event's id and the reason since.
    named = {request.event_id, request.event_id and hidden_id(org_id, request.event_id)}
    if (
        (item.kind, item.balance_delta_micros) != (request.kind, request.amount_micros)
        or (item.reason != (request.reason or "") and not ANONYMOUS.search(item.reason))
        or named.isdisjoint([item.event_id, *(e.event_id for call in calls for e in call)])
        or request.account_id not in (None, item.account_id)
    ):
        raise Conflict("entry_id: is already used for an entry with other content")
    return item


def _item(tx: Transaction, entry: Entry) -> EntryItem:
    return entry_item(entry, lookup.event_ids_of(tx, [entry.fact_id]).get(entry.fact_id))


def _change_balance(tx: Transaction, head: Head, org_id: str, request: EntryRequest) -> Entry:
    head.entry_no += 1
    entry = Entry(
        entry_no=head.entry_no,
        org_id=org_id,
        kind=request.kind,
        account_id=request.account_id or "",
        fact_id=0,
        spend_delta_micros=0,
        balance_delta_micros=request.amount_micros,
        occurred_ms=head.booked_ms,
        booked_ms=head.booked_ms,
        given_id=request.entry_id,
        reason=request.reason or "",
    )
    post_entries(tx, head, [entry], "posting")
    return entry


def _refund(tx: Transaction, head: Head, org_id: str, request: EntryRequest) -> Entry:
    old = lookup.one_by_event(tx, org_id, request.event_id or "")
    if old.set_aside:  # the refund is for the call, so it is booked on the witness that counts
        old = max(whole_calls(tx, [old])[0], key=lambda e: e.net_micros)
    if request.account_id not in (None, old.dimensions.account):
        raise Conflict("account_id: the execution is billed to another account")
    if request.amount_micros > old.net_micros:
        raise Conflict(f"amount_micros: is more than the execution's net spend, {old.net_micros}")
    new = copy(old)
    new.refunded_micros += request.amount_micros
    change_set = load_change_set(tx, head, [old])
    change_set.change(old, new, "refund", request.entry_id, request.reason or "")
    change_set.rows.store(tx)
    return change_set.entries[0]._replace(booked_ms=head.booked_ms)

"""Stores each usage event once. The receipt is returned only after the commit."""

import collections
from collections.abc import Sequence

from msgspec import UNSET, Raw, Struct, structs
from prometheus_client import Counter

from meterbook.core.digests import digest64
from meterbook.core.dimensions import CANARY
from meterbook.core.errors import BadInput, Conflict, Forbidden, Unavailable
from meterbook.core.events.batch import Omission, Receipt
from meterbook.core.events.decoding import (
    Decoded,
    check_depth,
    decode_checked,
    decode_event,
    hash_is_wrong,
)
from meterbook.core.events.event import ROW_ID_PREFIX, UsageEvent, charged_elsewhere, times_of
from meterbook.core.events.outcome import outcome_of
from meterbook.core.events.usage import usage_of
from meterbook.core.money import EXACT
from meterbook.core.scope import SENDERS, Scope
from meterbook.core.times import DAY_MS
from meterbook.ingest.collector.anonymous import anonymous_copies
from meterbook.ingest.collector.key_digests import key_digest_of, note_key_digests
from meterbook.ingest.collector.provider_usage import take_provider_usage
from meterbook.ingest.collector.senders import SenderId, note_arrivals
from meterbook.storage.database import Database
from meterbook.storage.event_keys import ERASED, Key, add_keys, keys_of
from meterbook.storage.event_queue import Failure, enqueue, has_pending, store_failures
from meterbook.storage.imports import ImportName, note_holders, open_imports
from meterbook.storage.installation import read_installation
from meterbook.storage.raw_events import store_batches, take_ids
from meterbook.storage.schema import conflicts
from meterbook.storage.transaction import Row, Transaction
from meterbook.storage.unread import Unread, count_unread

_ACCEPTED = Counter("ingest_events_accepted", "Events stored for the first time")
_DUPLICATED = Counter("ingest_events_duplicated", "Events that were already stored")
_REJECTED = Counter("ingest_events_rejected", "Events refused as invalid")


class _Arrival(Struct, gc=False):
    org_id: str
    event_id: str
    revision: int
    event_time: int
    event: UsageEvent
    json: str
    fingerprint: int
    place: int
    import_id: str | None
    # The code and the reason for which it is a dead letter, or empty texts.
    objection: tuple[str, str]
    unread: list[Unread]
    # The further passes of its reply. They are stored only if it is new, and are in no receipt.
    passes: Sequence["_Arrival"] = ()
    # The fingerprints that the releases gave it, which read no counts under a provider's names.
    released_fingerprints: Sequence[int] = ()

    @property
    def key(self) -> tuple[str, str, int]:
        return self.org_id, self.event_id, self.revision

    def as_dead_letter(self, ods_id: int, now_ms: int) -> Failure:
        queued = (ods_id, self.org_id, now_ms, len(self.json))
        named = (self.event_id, self.revision, self.event_time)
        return Failure(*queued, *named, "dead_letter", 0, 0, *self.objection)


def check_backlog(db: Database, backlog_max: int) -> None:
    """Refuse more events while too many wait. Senders keep them, and try again later."""
    with db.read() as tx:
        if has_pending(tx, backlog_max):
            raise Unavailable(f"{backlog_max:,} events are waiting to be projected")


def ingest(
    db: Database,
    scope: Scope,
    raws: Sequence[bytes | Raw | Decoded],
    now_ms: int,
    allocated_seq: int = 0,
) -> Receipt:
    """An importer hands over the events that it has already checked as `Decoded`."""
    scope.require(*SENDERS)
    receipt, arrivals, digests = Receipt(), [], []
    numbers: dict[SenderId, list[int]] = {}
    with db.read() as tx:
        currency = read_installation(tx).currency
    for index, raw in enumerate(raws):
        try:
            if isinstance(raw, Decoded):
                decoded = raw
            else:
                check_depth(raw)
                decoded = decode_event(raw)
            event = decoded.event
            if scope.role != "service" and event.org_id != CANARY:
                scope.org(event.org_id)
            arrivals.append(_arrival(index, decoded, currency, now_ms))
        except (BadInput, Forbidden) as error:
            receipt.reject(index, error)
            continue
        if decoded.left_out:
            receipt.warnings += (Omission(index, message) for _, message in decoded.left_out)
        at_ms = min(arrivals[-1].event_time, now_ms)
        if digest := key_digest_of(event, at_ms, is_trusted=scope.role in ("service", "admin")):
            digests.append(digest)
        if event.source_id and event.org_id != CANARY:
            of_sender = numbers.setdefault(SenderId(event.source_id, event.org_id), [])
            of_sender += [event.source_seq] if event.source_seq else []
    if arrivals:
        with db.write() as tx:
            arrivals, import_nos = _of_standing_imports(tx, arrivals, receipt, now_ms)
            stored = _store(tx, arrivals, import_nos, now_ms)
            receipt.accepted = len(stored)
            if passes := [each for arrival in stored for each in arrival.passes]:
                _store(tx, passes, import_nos, now_ms)
            note_key_digests(tx, digests)
            if numbers:
                reached = note_arrivals(tx, numbers, allocated_seq, scope.role == "service", now_ms)
                receipt.contiguous_seq = reached or UNSET
        receipt.duplicated = len(arrivals) - receipt.accepted
    _ACCEPTED.inc(receipt.accepted)
    _DUPLICATED.inc(receipt.duplicated)
    _REJECTED.inc(receipt.rejected)
    return receipt


def objection_to(event: UsageEvent, latest_ms: int, now_ms: int) -> tuple[str, str]:
    """The code and the reason for which an event is kept as a dead letter; empty if none."""
    if latest_ms > now_ms + DAY_MS:
        return "FUTURE_EVENT", "the event is dated more than a day ahead"
    if hash_is_wrong(event):
        return "CONTENT_HASH_MISMATCH", "content_hash does not match the event"
    return "", ""


def _arrival(place: int, decoded: Decoded, currency: str, now_ms: int) -> _Arrival:
    as_sent = decoded.event
    event_ms, occurred_ms = times_of(as_sent)
    passes = take_provider_usage(decoded) if decoded.has_provider_usage else ()
    event = decoded.event
    arrival = _Arrival(
        event.org_id,
        event.event_id,
        event.revision or 0,
        event_ms,
        event,
        decoded.copy,
        _fingerprint(event, currency),
        place,
        event.import_id,
        objection_to(event, max(event_ms, occurred_ms), now_ms),
        _unread_in(decoded) if decoded.left_out or event.unknown_usage_fields else [],
    )
    if decoded.has_provider_usage:
        arrival.passes = [_arrival(place, each, currency, now_ms) for each in passes]
        arrival.released_fingerprints = [_fingerprint(as_sent, currency, w) for w in (True, False)]
    return arrival


def _unread_in(decoded: Decoded) -> list[Unread]:
    event, fields = decoded.event, {name for name, _ in decoded.left_out if name}
    found = [Unread(event.org_id, "event_field", name) for name in fields]
    return found + [
        Unread(event.org_id, "usage_field", n) for n in event.unknown_usage_fields or ()
    ]


def _fingerprint(event: UsageEvent, currency: str, with_extras: bool = True) -> int:
    """A digest of the usage, outcome and amount. Copies that differ in it are a conflict.

    It is stored, so it must stay the same for an event that has none of the newer fields.
    """
    amount, usage = None, usage_of(event, with_extras)
    if event.billable_amount is not None:
        amount = (event.billable_amount.normalize(EXACT) or 0, (event.currency or currency).upper())
    return digest64((usage if any(usage[8:]) else usage[:8], outcome_of(event), amount)) >> 32


def _of_standing_imports(
    tx: Transaction, arrivals: list[_Arrival], receipt: Receipt, now_ms: int
) -> tuple[list[_Arrival], dict[int, int]]:
    """Reject the events of an import that has been undone. Return the rest, and by their place
    in the batch, the number of their import."""
    names = {a.place: ImportName(a.import_id, a.org_id) for a in arrivals if a.import_id}
    opened = open_imports(tx, set(names.values()), now_ms)
    if undone := {place for place, name in names.items() if opened[name].state != "standing"}:
        for place in undone:
            receipt.reject(place, Conflict(f"import_id: {names[place].import_id} has been undone"))
        receipt.errors.sort(key=lambda error: error.index)
        arrivals = [arrival for arrival in arrivals if arrival.place not in undone]
    return arrivals, {place: opened[name].import_no for place, name in names.items()}


def _store(
    tx: Transaction, arrivals: list[_Arrival], import_nos: dict[int, int], now_ms: int
) -> list[_Arrival]:
    """Return those that are new."""
    for place, json in anonymous_copies(tx, [arrival.event for arrival in arrivals]).items():
        arrivals[place].json, arrivals[place].event_id = json, decode_checked(json).event_id
    ids = take_ids(tx, len(arrivals))
    numbered = list(zip(range(len(ids)), ids, arrivals, strict=True))
    keys = [((a.org_id, a.event_id), a.revision, n, a.fingerprint) for _, n, a in numbered]
    copies = []
    if add_keys(tx, keys) < len(keys):
        found = keys_of(tx, {key[0] for key in keys})
        firsts = {(*name, key.revision): key for name, own in found.items() for key in own}
        _count_conflicts(tx, arrivals, firsts, now_ms)
        copies = [
            (first.ods_id, import_nos.get(arrival.place, 0))
            for _, n, arrival in numbered
            if (first := firsts[arrival.key]).ods_id != n
            and first.fingerprint in (ERASED, arrival.fingerprint)
        ]
        numbered = [(place, n, a) for place, n, a in numbered if firsts[a.key].ods_id == n]
    store_batches(tx, [(place, n, a.event_time, a.json) for place, n, a in numbered], now_ms)
    enqueue(tx, [(n, a.org_id, now_ms, len(a.json)) for _, n, a in numbered if not a.objection[0]])
    store_failures(tx, [a.as_dead_letter(n, now_ms) for _, n, a in numbered if a.objection[0]])
    count_unread(tx, collections.Counter(n for _, _, a in numbered for n in a.unread), now_ms)
    if import_nos or copies:
        added = {n: import_nos[a.place] for _, n, a in numbered if a.place in import_nos}
        note_holders(tx, added, copies)
    return [arrival for _, _, arrival in numbered]


def _count_conflicts(
    tx: Transaction, arrivals: list[_Arrival], firsts: dict[Row, Key], now_ms: int
) -> None:
    copies: dict[Row, list[_Arrival]] = {}
    currency = read_installation(tx).currency
    # An exported call states what the books made of it, and so differs from its own raw event.
    for arrival in (each for each in arrivals if charged_elsewhere(each.event) is None):
        first, fingerprint = firsts[arrival.key], arrival.fingerprint
        if first.ignores_extras and fingerprint != first.fingerprint:
            fingerprint = _fingerprint(decode_checked(arrival.json), currency, with_extras=False)
        if first.fingerprint != fingerprint and arrival.event_id.startswith(ROW_ID_PREFIX):
            # The id holds the table's word for the outcome. The releases took `ok` for a failure.
            failed = structs.replace(arrival.event, request_status="failed")
            if first.fingerprint == _fingerprint(failed, currency, not first.ignores_extras):
                arrival.fingerprint = fingerprint = first.fingerprint
        if first.fingerprint not in (ERASED, fingerprint, *arrival.released_fingerprints):
            copies.setdefault((first.ods_id, arrival.fingerprint), []).append(arrival)
    rows = [
        (*conflict, *same[0].key, now_ms, same[0].json, len(same))
        for conflict, same in copies.items()
    ]
    tx.accumulate(conflicts, rows, ["copies"])

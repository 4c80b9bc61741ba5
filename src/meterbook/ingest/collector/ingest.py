"""Stores each usage event once. The receipt is returned only after the commit."""

from collections.abc import Sequence

from msgspec import UNSET, Raw, Struct
from prometheus_client import Counter
from sqlalchemy import select

from meterbook.core.digests import digest64
from meterbook.core.dimensions import CANARY
from meterbook.core.errors import BadInput, Conflict, Forbidden
from meterbook.core.events.batch import Receipt
from meterbook.core.events.decoding import decode_event, hash_is_wrong
from meterbook.core.events.event import UsageEvent, times_of
from meterbook.core.events.extras import read_import_id
from meterbook.core.events.outcome import outcome_of
from meterbook.core.events.usage import usage_of
from meterbook.core.money import EXACT
from meterbook.core.scope import SENDERS, Scope
from meterbook.core.times import DAY_MS
from meterbook.ingest.collector.key_digests import key_digest_of, note_key_digests
from meterbook.ingest.collector.senders import SenderId, note_arrivals
from meterbook.ingest.collector.stored_form import check_depth, decode_stored, stored_form
from meterbook.storage.database import Database
from meterbook.storage.imports import ImportName, note_holders, open_imports
from meterbook.storage.installation import read_installation
from meterbook.storage.raw_batches import store_batches
from meterbook.storage.schema import conflicts, event_keys, ods
from meterbook.storage.transaction import Row, Transaction

_ACCEPTED = Counter("ingest_events_accepted", "Events stored for the first time")
_DUPLICATED = Counter("ingest_events_duplicated", "Events that were already stored")
_REJECTED = Counter("ingest_events_rejected", "Events refused as invalid")
_KEY = list(event_keys.primary_key.columns)


class _Arrival(Struct, gc=False):
    org_id: str
    event_id: str
    revision: int
    event_time: int
    json: str
    fingerprint: int
    place: int
    import_id: str | None
    # The code and the reason for which it is a dead letter, or empty texts.
    objection: tuple[str, str]

    @property
    def key(self) -> tuple[str, str, int]:
        return self.org_id, self.event_id, self.revision

    def row(self, ods_id: int, batch_no: int, now_ms: int) -> Row:
        """Of `usage_event_ods`."""
        status = "dead_letter" if self.objection[0] else "pending"
        received = (self.event_time, now_ms, len(self.json))
        return ods_id, *self.key, *received, status, 0, 0, *self.objection, "", batch_no


def ingest(
    db: Database, scope: Scope, raws: Sequence[bytes | Raw], now_ms: int, allocated_seq: int = 0
) -> Receipt:
    scope.require(*SENDERS)
    receipt, arrivals, digests = Receipt(), [], []
    numbers: dict[SenderId, list[int]] = {}
    with db.read() as tx:
        currency = read_installation(tx).currency
    for index, raw in enumerate(raws):
        try:
            check_depth(raw)
            event, copy = decode_event(raw)
            if scope.role != "service" and event.org_id != CANARY:
                scope.org(event.org_id)
            arrivals.append(_arrival(index, event, copy, currency, now_ms))
        except (BadInput, Forbidden) as error:
            receipt.reject(index, error)
            continue
        at_ms = min(arrivals[-1].event_time, now_ms)
        if digest := key_digest_of(event, at_ms, is_trusted=scope.role in ("service", "admin")):
            digests.append(digest)
        if event.source_id and event.org_id != CANARY:
            of_sender = numbers.setdefault(SenderId(event.source_id, event.org_id), [])
            of_sender += [event.source_seq] if event.source_seq else []
    if arrivals:
        with db.write() as tx:
            arrivals, import_nos = _of_standing_imports(tx, arrivals, receipt, now_ms)
            receipt.accepted = _store(tx, arrivals, import_nos, now_ms)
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


def _arrival(place: int, event: UsageEvent, copy: str, currency: str, now_ms: int) -> _Arrival:
    event_ms, occurred_ms = times_of(event)
    return _Arrival(
        event.org_id,
        event.event_id,
        event.revision or 0,
        event_ms,
        stored_form(copy),
        _fingerprint(event, currency),
        place,
        event.import_id and read_import_id(event.import_id),
        objection_to(event, max(event_ms, occurred_ms), now_ms),
    )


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
) -> int:
    numbered = list(zip(tx.next_ids(ods, len(arrivals)), arrivals, strict=True))
    keys = [(*arrival.key, ods_id, arrival.fingerprint) for ods_id, arrival in numbered]
    copies = []
    if tx.insert_new(event_keys, keys) < len(keys):
        found = tx.rows(select(event_keys).where(tx.among(_KEY, {key[:3] for key in keys})))
        first_copies = {row[:3]: row[3:] for row in found}
        _count_conflicts(tx, arrivals, first_copies, now_ms)
        copies = [
            (first_id, import_nos.get(arrival.place, 0))
            for n, arrival in numbered
            for first_id, fingerprint in [first_copies[arrival.key]]
            if first_id != n and fingerprint == arrival.fingerprint
        ]
        numbered = [(n, arrival) for n, arrival in numbered if first_copies[arrival.key][0] == n]
    batch_nos = store_batches(tx, [(ods_id, arrival.json) for ods_id, arrival in numbered])
    tx.insert(ods, [a.row(n, no, now_ms) for (n, a), no in zip(numbered, batch_nos, strict=True)])
    if import_nos or copies:
        added = {n: import_nos[a.place] for n, a in numbered if a.place in import_nos}
        note_holders(tx, added, copies)
    return len(numbered)


def _count_conflicts(
    tx: Transaction, arrivals: list[_Arrival], first_copies: dict[Row, Row], now_ms: int
) -> None:
    copies: dict[Row, list[_Arrival]] = {}
    books = read_installation(tx)
    for arrival in arrivals:
        ods_id, fingerprint = first_copies[arrival.key]
        if arrival.fingerprint != fingerprint and ods_id <= books.released_ods_id:
            # The first release knew no units and no sums, so its fingerprints leave them out.
            event = decode_stored(arrival.json)
            if _fingerprint(event, books.currency, with_extras=False) == fingerprint:
                continue
        if arrival.fingerprint != fingerprint:
            copies.setdefault((ods_id, arrival.fingerprint), []).append(arrival)
    rows = [
        (*conflict, *same[0].key, now_ms, same[0].json, len(same))
        for conflict, same in copies.items()
    ]
    tx.accumulate(conflicts, rows, ["copies"])

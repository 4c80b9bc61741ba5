"""Says what each sender has yet to deliver, and takes its word for what it never will."""

import logging
from datetime import datetime
from itertools import chain, islice
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs
from sqlalchemy import select

from meterbook.core.dimensions import CANARY
from meterbook.core.events.event import Sequence
from meterbook.core.scope import SENDERS, Scope
from meterbook.core.text import Id, Name, check_name
from meterbook.core.times import DAY_MS, MINUTE_MS, to_datetime_or_none, to_ms
from meterbook.ingest.collector.senders import (
    Link,
    Sender,
    SenderId,
    Senders,
    Standing,
    lock_senders,
)
from meterbook.ingest.collector.sequences import of_numbers, size, union, up_to, without
from meterbook.storage.database import Database
from meterbook.storage.event_queue import is_projected
from meterbook.storage.schema import senders
from meterbook.storage.transaction import Transaction

SOURCES_SHOWN_MAX = 1_000
NUMBERS_MAX = 10_000
_RANGES_SHOWN_MAX = 20

_log = logging.getLogger(__name__)


class Source(Struct):
    """`missing` has the first ranges of numbers that have not come, both ends included."""

    org_id: str
    source_id: str
    status: Literal["ok", "middle_gap", "tail_gap", "silent"]
    last_seen_at: datetime | None
    contiguous_seq: int
    max_seen_seq: int
    client_allocated_seq: int
    gap_count: int
    tail_pending: int
    known_loss_count: int
    missing: list[list[int]]
    link: Link | None


class Completeness(Struct):
    sources: list[Source]
    gap_sources: int
    healthy: bool


class _OfSource(Struct, kw_only=True):
    source_id: Id
    org_id: Name | None = None


class GapsRequest(_OfSource, kw_only=True):
    limit: Annotated[int, Meta(ge=1)] = NUMBERS_MAX


class Gaps(Struct):
    org_id: str
    source_id: str
    missing_seqs: list[int]
    truncated: bool


class LossReport(_OfSource, kw_only=True):
    seqs: Annotated[list[Sequence], Meta(max_length=NUMBERS_MAX)]


class LossConfirmed(Struct):
    promoted: int
    contiguous_seq: int


class StreamSwitch(_OfSource, kw_only=True):
    floor_seq: Annotated[int, Meta(ge=1, le=2**63 - 1)]


class StreamSwitched(Struct):
    applied: bool
    contiguous_seq: int


class CanaryCheck(Struct):
    ods_received: bool
    dwd_projected: bool
    query_readable: bool


def list_sources(tx: Transaction, org_id: str | None, now_ms: int) -> list[Source]:
    """The senders, with the one that was heard from most recently first."""
    latest = select(senders.c.source_id, senders.c.org_id).order_by(
        senders.c.last_seen_ms.desc(), *senders.primary_key.columns
    )
    if org_id is not None:
        latest = latest.where(senders.c.org_id == org_id)
    keys = [SenderId(*row) for row in tx.rows(latest.limit(SOURCES_SHOWN_MAX))]
    found = Senders(tx, {key.source_id for key in keys})
    return [_source(key, found[key], each, now_ms) for key, each in found.standings(keys).items()]


def completeness(db: Database, scope: Scope, org_id: str | None, now_ms: int) -> Completeness:
    scope.require(*SENDERS)
    with db.read() as tx:
        listed = list_sources(tx, scope.org_or_all(org_id), now_ms)
    numbered = [each for each in listed if each.max_seen_seq or each.contiguous_seq]
    with_gaps = sum(bool(each.missing) for each in numbered)
    return Completeness(numbered, with_gaps, not with_gaps)


def gaps(db: Database, scope: Scope, request: GapsRequest) -> Gaps:
    key, limit = _key(scope, request), min(request.limit, NUMBERS_MAX)
    with db.read() as tx:
        missing = Senders(tx, [key.source_id]).standing(key).missing
    numbers = chain.from_iterable(range(first, last + 1) for first, last in missing)
    return Gaps(key.org_id, key.source_id, list(islice(numbers, limit)), size(missing) > limit)


def confirm_lost(db: Database, scope: Scope, report: LossReport) -> LossConfirmed:
    """Give up on some numbers. Those that are not missing are passed over."""
    key, named = _key(scope, report), of_numbers(report.seqs)
    with db.write() as tx:
        found = Senders(tx, [key.source_id], lock=True)
        lost = without(named, without(named, found.standing(key).missing))
        if lost:
            found[key].lost = union(found[key].lost, lost)
            found.store(tx, [key])
    if lost:
        _log.warning("a sender has lost events", extra={**key._asdict(), "count": size(lost)})
    return LossConfirmed(size(lost), found.standing(key).contiguous)


def switch_stream(db: Database, scope: Scope, switch: StreamSwitch) -> StreamSwitched:
    key = _key(scope, switch)
    with db.write() as tx:
        found = lock_senders(tx, [key])
        if applied := switch.floor_seq > found.standing(key).contiguous:
            found[key].floor = switch.floor_seq
            found.store(tx, [key])
    return StreamSwitched(applied, found.standing(key).contiguous)


def check_canary(db: Database, event_id: str) -> CanaryCheck:
    """Needs no token, so it looks at nothing but the canaries' own org."""
    with db.read() as tx:
        is_done = is_projected(tx, CANARY, check_name("event_id", event_id))
    return CanaryCheck(is_done is not None, bool(is_done), bool(is_done))


def _key(scope: Scope, request: _OfSource) -> SenderId:
    scope.require(*SENDERS)
    return SenderId(check_name("source_id", request.source_id), scope.org(request.org_id))


def _source(key: SenderId, sender: Sender, standing: Standing, now_ms: int) -> Source:
    missing, link = standing.missing, sender.link
    tail = size(without(missing, up_to(sender.max_seen)))
    status: Literal["ok", "middle_gap", "tail_gap", "silent"] = "ok"
    if missing:
        status = "middle_gap" if size(missing) > tail else "tail_gap"
    elif now_ms - sender.last_seen_ms > DAY_MS:
        status = "silent"
    if link and now_ms - to_ms(link.checked_at) > MINUTE_MS:
        link = structs.replace(link, transport="none", problem="no node is fetching from it")
    return Source(
        org_id=key.org_id,
        source_id=key.source_id,
        status=status,
        last_seen_at=to_datetime_or_none(sender.last_seen_ms or None),
        contiguous_seq=standing.contiguous,
        max_seen_seq=sender.max_seen,
        client_allocated_seq=sender.allocated,
        gap_count=size(missing) - tail,
        tail_pending=tail,
        known_loss_count=size(sender.lost) + sender.lost_below_floor,
        missing=[list(each) for each in missing[:_RANGES_SHOWN_MAX]],
        link=link,
    )

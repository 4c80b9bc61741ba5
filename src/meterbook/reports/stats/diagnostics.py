"""Whether the books are caught up, and what is outside their totals."""

from collections import Counter
from datetime import datetime
from typing import Literal

from msgspec import Struct, structs
from sqlalchemy import func, select

from meterbook.core.errors import Unavailable
from meterbook.core.scope import Scope
from meterbook.core.times import LAST_MS, to_datetime, to_datetime_or_none
from meterbook.ingest.collector.completeness import Source, list_sources
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from meterbook.reports.rollups.rebuild import SILENCE_MS_MAX
from meterbook.reports.stats.figures import total_of
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import AnswerMeta, Query, RangeSelection, make_query, meta_of
from meterbook.storage.archived import stored_files
from meterbook.storage.database import Database
from meterbook.storage.event_queue import count_unprojected
from meterbook.storage.log.loads import is_load_due, last_outcomes, loaded_through
from meterbook.storage.log.scan import sealed_through
from meterbook.storage.orgs import all_org_ids
from meterbook.storage.schema import (
    checkpoints,
    conflicts,
    projector_tasks,
)
from meterbook.storage.searching import count_set_aside
from meterbook.storage.transaction import Transaction
from meterbook.storage.unread import UnreadItem, list_unread


class Checkpoint(Struct):
    name: str
    seq: int
    target_seq: int
    lag: int
    version: int
    rebuilding: bool
    last_success_at: datetime | None
    last_error_at: datetime | None
    last_error: str | None


class ProjectorState(Struct):
    last_scanned_at: datetime | None
    last_success_at: datetime | None
    last_error_at: datetime | None
    last_error: str | None


class DataQuality(Struct):
    """Requests by quality, and the entries that changed an amount afterwards."""

    requests: int
    measured: int
    partial: int
    unmeasured: int
    inconsistent: int
    unpriced: int
    approximate: int
    late_settlements: int
    late_settlement_micros: int
    corrections: int
    correction_micros: int
    refunds: int
    refund_micros: int


class Segments(Struct):
    sealed: int
    archived: int
    size_bytes: int
    unsealed_events: int
    missing_files: int


class Diagnostics(Struct):
    """`quality` covers all time unless a range is given, and is null if the log cannot be read.

    There is no cache of recent events to degrade: answers read the end of the log itself.
    """

    head_seq: int
    pending_events: int
    retrying_events: int
    dead_letters: int
    conflicts: int
    held: int
    open_reviews: int
    dismissed: int
    non_generation: int
    canaries: int
    # Witnesses of calls that count through another source, and executions of undone imports.
    duplicates: int
    undone: int
    quality: DataQuality | None
    projector: ProjectorState
    segments: Segments
    recent_cache: Literal["not_used"]
    checkpoints: list[Checkpoint]
    sources: list[Source]
    unread: list[UnreadItem]
    # Set if the last booking time is over an hour ahead of the clock.
    booked_ahead_at: datetime | None
    meta: AnswerMeta


def diagnostics(db: Database, scope: Scope, selection: RangeSelection, now_ms: int) -> Diagnostics:
    scope.require("admin", "viewer")
    org_id = scope.org_or_all(selection.org_id)
    of_conflicts = [conflicts.c.org_id == org_id] if org_id else []
    with db.read() as tx:
        query = make_query(tx, scope, selection, now_ms)
        head_seq = query.head.event_seq
        statuses = count_unprojected(tx, org_id)
        set_aside = count_set_aside(tx, org_id)
        copies = tx.value(select(func.sum(conflicts.c.copies)).where(*of_conflicts))
        task, unread = tx.row(select(projector_tasks)), list_unread(tx, org_id)
        states, sources = read_checkpoints(tx, head_seq, now_ms), list_sources(tx, org_id, now_ms)
        files, quality = _segments(tx, head_seq), _quality(tx, query, selection, org_id is None)
    excluded: Counter[str] = Counter()
    for group in set_aside:
        excluded[group.exclusion] += group.executions
    lag = max(checkpoint.lag for checkpoint in states)
    return Diagnostics(
        head_seq=head_seq,
        pending_events=statuses["pending"] + statuses["retry"],
        retrying_events=statuses["retry"],
        dead_letters=statuses["dead_letter"],
        conflicts=int(copies or 0),
        held=excluded["held"],
        open_reviews=sum(
            g.executions for g in set_aside if g.review == "open" and g.exclusion in ("", "held")
        ),
        dismissed=excluded["dismissed"],
        non_generation=excluded["non_generation"],
        canaries=excluded["canary"],
        duplicates=excluded["duplicate"],
        undone=excluded["undone"],
        quality=quality,
        projector=ProjectorState(
            to_datetime_or_none(task.last_scanned_at),
            to_datetime_or_none(task.last_success_at),
            to_datetime_or_none(task.last_error_at),
            # Only the service role sees this, because it can name any org's event.
            task.last_error_message if scope.role == "service" else None,
        ),
        segments=files,
        recent_cache="not_used",
        checkpoints=states,
        sources=sources,
        unread=unread,
        booked_ahead_at=to_datetime(query.head.booked_ms) if query.head.is_ahead(now_ms) else None,
        meta=meta_of(query, lag),
    )


def _quality(
    tx: Transaction, query: Query, selection: RangeSelection, of_all: bool
) -> DataQuality | None:
    query = structs.replace(
        query,
        org_ids=all_org_ids(tx) if of_all else query.org_ids,
        start_ms=query.start_ms if selection.start else 0,
        end_ms=query.end_ms if selection.end else LAST_MS,
    )
    try:
        total = total_of(aggregate(tx, query, MONEY_OVERVIEW, None).sums.values())
    except Unavailable:
        return None
    return DataQuality(*(getattr(total, name) for name in DataQuality.__struct_fields__))


def _segments(tx: Transaction, head_seq: int) -> Segments:
    files, archived = stored_files(tx), len(stored_files(tx, only_copies=True))
    return Segments(
        sealed=len(files) - archived,
        archived=archived,
        size_bytes=sum(file.size_bytes for file in files),
        unsealed_events=head_seq - sealed_through(tx),
        missing_files=len(tx.archive.lost_among(files)),
    )


def read_checkpoints(tx: Transaction, head_seq: int, now_ms: int) -> list[Checkpoint]:
    if tx.clickhouse:
        # Its short tail is read from the database, and is not waiting to be loaded.
        seq, (done_ms, failed_ms, problem) = loaded_through(tx), last_outcomes(tx)
        lag = head_seq - seq if is_load_due(seq, head_seq) else 0
        times = map(to_datetime_or_none, (done_ms, failed_ms))
        return [
            Checkpoint(
                "clickhouse", seq, seq + lag, lag, 1, False, next(times), next(times), problem
            )
        ]
    return [
        Checkpoint(
            name=row.name,
            seq=row.seq,
            target_seq=head_seq,
            lag=head_seq - row.seq,
            version=row.version,
            rebuilding=row.shadow_generation > row.generation
            and now_ms - row.shadow_seen_ms < SILENCE_MS_MAX,
            last_success_at=to_datetime_or_none(row.last_success_ms),
            last_error_at=to_datetime_or_none(row.last_error_ms),
            last_error=row.last_error,
        )
        for row in tx.rows(select(checkpoints).order_by(checkpoints.c.name))
    ]

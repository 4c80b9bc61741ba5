"""Projects stored events, a page at a time, in the order they were stored."""

import logging
import time

from msgspec.structs import replace
from sqlalchemy import update

from meterbook.books.projector.page import Page, decide_page, load_waiting, store_page
from meterbook.core.errors import BadInput, Unavailable
from meterbook.core.events.decoding import decode_checked
from meterbook.core.events.event import times_of
from meterbook.core.text import describe
from meterbook.core.times import HOUR_MS, MINUTE_MS, Clock
from meterbook.storage.database import Database
from meterbook.storage.event_queue import (
    Failure,
    dequeue,
    failures_among,
    next_due,
    store_failures,
    waiting_among,
)
from meterbook.storage.log.head import begin_booking, lock_head, read_head
from meterbook.storage.raw_events import json_of, last_stored_id
from meterbook.storage.schema import projector_tasks
from meterbook.storage.searching import has_rows_after
from meterbook.storage.transaction import Transaction

PAGE_SIZE = 5_000
PAGE_BYTES_MAX = 16 * 2**20
FAILURES_MAX = 20
_ALL_ORGS = (0, 1)

_log = logging.getLogger(__name__)
_task = projector_tasks.c


def retry_delay_ms(failures: int) -> int:
    if failures <= 3:
        return MINUTE_MS
    return 10 * MINUTE_MS if failures <= 10 else HOUR_MS


def project_page(
    db: Database, clock: Clock, page_size: int = PAGE_SIZE, share: tuple[int, int] = _ALL_ORGS
) -> int:
    """Project the next page of raw events, and return how many there were.

    Several projectors divide the orgs. `share` is this one's place among them, and their number.
    """
    with db.read() as tx:
        ods_ids = next_due(tx, clock(), page_size, PAGE_BYTES_MAX, share)
    if ods_ids:
        _project_or_isolate(db, ods_ids, clock)
    return len(ods_ids)


def project_all(db: Database, clock: Clock) -> None:
    """Project all that is stored now. What arrives meanwhile is not waited for."""
    with db.read() as tx:
        last_id = last_stored_id(tx)
    while True:
        with db.read() as tx:
            if min(next_due(tx, clock(), 1, 0, _ALL_ORGS), default=last_id + 1) > last_id:
                return
        project_page(db, clock)


def record_idle_scan(db: Database, now_ms: int) -> None:
    """Show that the projector is alive while there is nothing to do."""
    with db.write(background=True) as tx:
        tx.execute(update(projector_tasks).values(last_scanned_at=now_ms))


def _project_or_isolate(db: Database, ods_ids: list[int], clock: Clock) -> None:
    """If the database refuses a page, the page is halved until the event at fault is alone."""
    try:
        _project(db, ods_ids, clock)
        return
    except Unavailable:
        raise
    except Exception as error:
        cause = describe(error)
    if len(ods_ids) == 1:
        with db.write(background=True) as tx:
            lock_head(tx)
            _record_failures(tx, {ods_ids[0]: cause}, clock())
    else:
        middle = len(ods_ids) // 2
        _project_or_isolate(db, ods_ids[:middle], clock)
        _project_or_isolate(db, ods_ids[middle:], clock)


def _project(db: Database, ods_ids: list[int], clock: Clock) -> None:
    """It is decided before the lock is taken, and again if its orgs may have changed meanwhile."""
    started_ns = time.perf_counter_ns()
    with db.read() as tx:
        seen, waiting = read_head(tx), load_waiting(tx, ods_ids)
        page = decide_page(tx, replace(seen), waiting)
    with db.write(background=True) as tx:
        head, locked_ns = begin_booking(tx, clock, is_counted=False), time.perf_counter_ns()
        org_ids = {event.org_id for event in waiting.events}
        if head.lock_count != seen.lock_count or has_rows_after(tx, seen.event_seq, org_ids):
            page = decide_page(tx, replace(head), load_waiting(tx, ods_ids))
        if page.ods_ids:  # unless all of them failed, or another process got here first
            store_page(tx, page, head)
        _record_page(tx, page, clock(), started_ns)
        _record_lock(tx, time.perf_counter_ns() - locked_ns)


def _record_page(tx: Transaction, page: Page, now_ms: int, started_ns: int) -> None:
    if page.failures:
        _record_failures(tx, page.failures, now_ms)
    if page.ods_ids:
        microseconds = (time.perf_counter_ns() - started_ns) // 1_000
        tx.execute(
            update(projector_tasks).values(
                last_scanned_ods_id=page.ods_ids[-1],
                last_scanned_at=now_ms,
                last_success_at=now_ms,
                projected_total=_task.projected_total + len(page.ods_ids),
                scan_total=_task.scan_total + 1,
                scan_microseconds_total=_task.scan_microseconds_total + microseconds,
            )
        )


def _record_lock(tx: Transaction, nanoseconds: int) -> None:
    total = _task.lock_microseconds_total
    tx.execute(update(projector_tasks).values({total: total + nanoseconds // 1_000}))


def _record_failures(tx: Transaction, causes: dict[int, str], now_ms: int) -> None:
    waiting = waiting_among(tx, causes)
    earlier, raws = failures_among(tx, waiting), json_of(tx, waiting)
    by_failures: dict[int, list[Failure]] = {}
    for ods_id, queued in sorted(waiting.items()):
        failures = 1 + (earlier[ods_id].failures if ods_id in earlier else 0)
        by_failures.setdefault(failures, []).append(
            Failure(
                *queued,
                *_named(raws.get(ods_id, ""), queued.collector_time),
                "dead_letter" if failures >= FAILURES_MAX else "retry",
                failures,
                now_ms + retry_delay_ms(failures),
                "PROJECTION_FAILED",
                causes[ods_id],
            )
        )
    dequeue(tx, waiting)
    for failures, alike in by_failures.items():
        store_failures(tx, alike)
        status, cause = alike[-1].status, alike[-1].error_message
        total = _task[f"{status}_total"]
        tx.execute(
            update(projector_tasks)
            .values(last_scanned_at=now_ms, last_error_at=now_ms, last_error_message=cause)
            .values({total: total + len(alike)})
        )
        details = {"count": len(alike), "ods_id": alike[-1].ods_id, "failures": failures}
        _log.warning(
            "events could not be projected", extra=details | {"status": status, "cause": cause}
        )


def _named(json: str, collector_time: int) -> tuple[str, int, int]:
    """An event's id, revision and time. One that cannot be read has no id."""
    try:
        event = decode_checked(json)
        return event.event_id, event.revision or 0, times_of(event)[0]
    except (ValueError, BadInput):
        return "", 0, collector_time

"""Projects stored events, a page at a time, in the order they were stored."""

import logging
import time
from collections.abc import Collection

from msgspec.structs import replace
from sqlalchemy import bindparam, func, select, update

from meterbook.books.projector.page import Page, decide_page, load_waiting, store_page
from meterbook.books.projector.turns import EarlierPageFailed, Turn
from meterbook.core.errors import Unavailable
from meterbook.core.text import describe
from meterbook.core.times import HOUR_MS, MINUTE_MS, Clock
from meterbook.storage.database import Database
from meterbook.storage.log.head import begin_booking, read_head
from meterbook.storage.raw_events import with_status
from meterbook.storage.schema import ods, projector_tasks
from meterbook.storage.transaction import Transaction

PAGE_SIZE = 2_000
PAGE_BYTES_MAX = 16 * 2**20
FAILURES_MAX = 20

_log = logging.getLogger(__name__)
_task = projector_tasks.c
_PENDING, _RETRIES = (with_status(s, ods.c.ods_id, ods.c.raw_size) for s in ("pending", "retry"))


def retry_delay_ms(failures: int) -> int:
    if failures <= 3:
        return MINUTE_MS
    return 10 * MINUTE_MS if failures <= 10 else HOUR_MS


def project_page(db: Database, clock: Clock, page_size: int = PAGE_SIZE) -> int:
    """Project the next page of raw events, and return how many there were."""
    with db.read() as tx:
        ods_ids = _next_page(tx, clock(), page_size if db.has_one_writer else 1)
    if not ods_ids:
        return 0
    if db.has_one_writer:
        _project_or_isolate(db, ods_ids, clock)
        return len(ods_ids)
    return _project_in_turn(db, clock, page_size)


def project_all(db: Database, clock: Clock) -> None:
    """Project all that is stored now. What arrives meanwhile is not waited for."""
    with db.read() as tx:
        last_id = tx.value(select(func.max(ods.c.ods_id))) or 0
    while True:
        with db.read() as tx:
            if min(_next_page(tx, clock(), 1), default=last_id + 1) > last_id:
                return
        if not project_page(db, clock):
            time.sleep(0.02)  # another projector has the rest


def record_idle_scan(db: Database, now_ms: int) -> None:
    """Show that the projector is alive while there is nothing to do."""
    with db.write(background=True) as tx:
        tx.execute(update(projector_tasks).values(last_scanned_at=now_ms))


def _next_page(
    tx: Transaction, now_ms: int, page_size: int, taken: Collection[int] = ()
) -> list[int]:
    """Events are found by their status. A cursor would skip retries and late commits."""
    # No wait is longer than an hour, so a later time was set while the clock was ahead.
    is_due = ~ods.c.dwd_next_retry_at.between(now_ms + 1, now_ms + 2 * HOUR_MS)
    free = [~tx.one_of(ods.c.ods_id, taken)] if taken else []
    rows = [
        *map(tuple, tx.rows(_PENDING.where(*free).limit(page_size))),
        *map(tuple, tx.rows(_RETRIES.where(is_due, *free).limit(page_size))),
    ]
    page: list[int] = []
    page_bytes = 0
    for ods_id, raw_size in sorted(rows)[:page_size]:
        page_bytes += raw_size
        if page and page_bytes > PAGE_BYTES_MAX:
            break
        page.append(ods_id)
    return page


def _project_in_turn(db: Database, clock: Clock, page_size: int) -> int:
    started_ns, turn = time.perf_counter_ns(), None
    try:
        with db.write(background=True) as tx:
            turn = Turn(
                db, tx, clock, lambda aside, taken: _next_page(aside, clock(), page_size, taken)
            )
            if not turn.ods_ids:
                return 0
            pages = turn.project()
            committing_ns = time.perf_counter_ns()
            for page in pages:
                _record_page(tx, page, clock(), started_ns)
        locked_ns = turn.locked_ns + time.perf_counter_ns() - committing_ns
        with db.write_aside() as aside:
            _record_lock(aside, locked_ns)
    except EarlierPageFailed:
        pass
    except Unavailable:
        raise
    except Exception:
        if turn is None:
            raise
        # The first page that waits is taken, which may be an earlier one that failed too.
        with db.read() as tx:
            first_ids = _next_page(tx, clock(), page_size)
        if first_ids:
            _project_or_isolate(db, first_ids, clock)
    return len(turn.ods_ids) if turn else 0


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
            _record_failures(tx, {ods_ids[0]: cause}, clock())
    else:
        middle = len(ods_ids) // 2
        _project_or_isolate(db, ods_ids[:middle], clock)
        _project_or_isolate(db, ods_ids[middle:], clock)


def _project(db: Database, ods_ids: list[int], clock: Clock) -> None:
    """It is decided before the lock is taken, and again if anyone has held that meanwhile."""
    started_ns = time.perf_counter_ns()
    with db.read() as tx:
        page = decide_page(tx, read_head(tx), load_waiting(tx, ods_ids))
    with db.write(background=True) as tx:
        head, locked_ns = begin_booking(tx, clock), time.perf_counter_ns()
        if page.change_set.head.lock_count + 1 != head.lock_count:
            page = decide_page(tx, replace(head), load_waiting(tx, ods_ids))
        if page.ods_ids:  # unless all of them failed, or another process got here first
            page.change_set.follow(head)
            store_page(tx, page)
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
    """Events that failed alike are marked in one statement, so that many cost little."""
    waiting = (tx.one_of(ods.c.ods_id, causes), ods.c.dwd_status.in_(["pending", "retry"]))
    found = select(ods.c.ods_id, ods.c.dwd_retry_count).where(*waiting).order_by(ods.c.ods_id)
    by_failures: dict[int, list[int]] = {}
    for ods_id, earlier in tx.rows(found.with_for_update()):
        by_failures.setdefault(earlier + 1, []).append(ods_id)
    for failures, ods_ids in by_failures.items():
        status, cause = "dead_letter" if failures >= FAILURES_MAX else "retry", causes[ods_ids[-1]]
        marking = (
            update(ods)
            .where(ods.c.ods_id == bindparam("id"))
            .values(
                dwd_status=status,
                dwd_retry_count=failures,
                dwd_next_retry_at=now_ms + retry_delay_ms(failures),
                dwd_last_error_code="PROJECTION_FAILED",
                dwd_last_error_msg=bindparam("cause"),
            )
        )
        tx.connection.execute(marking, [{"id": n, "cause": causes[n]} for n in ods_ids])
        total = _task[f"{status}_total"]
        tx.execute(
            update(projector_tasks)
            .values(last_scanned_at=now_ms, last_error_at=now_ms, last_error_message=cause)
            .values({total: total + len(ods_ids)})
        )
        details = {"count": len(ods_ids), "ods_id": ods_ids[-1], "failures": failures}
        _log.warning(
            "events could not be projected", extra=details | {"status": status, "cause": cause}
        )

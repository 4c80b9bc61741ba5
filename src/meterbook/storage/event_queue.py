"""The raw events that have not been projected: those that wait, and those that failed.

Events that arrived together wait as one row, a run of ids. Only an event that failed has a row of
its own. An event that is in neither table has been projected. Whoever changes a row that is
already there must hold the log's lock.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from heapq import merge
from typing import Any, Literal, NamedTuple
from zlib import crc32

from sqlalchemy import ColumnElement, Select, delete, exists, func, select, tuple_

from meterbook.core.times import HOUR_MS
from meterbook.storage.event_keys import keys_of
from meterbook.storage.hints import unindexed, unplanned
from meterbook.storage.raw_events import holding, runs_of
from meterbook.storage.schema import failures, queue
from meterbook.storage.transaction import Row, Transaction

Status = Literal["retry", "dead_letter"]

_RUNS_PER_READ = 200

_run, _failure = queue.c, failures.c
_IN_ORDER = select(queue).order_by(_run.last_ods_id)
_LENGTH = _run.last_ods_id - _run.first_ods_id + 1


class Queued(NamedTuple):
    ods_id: int
    org_id: str
    collector_time: int
    # Of a run's events, only the average is known.
    size_bytes: int


class Failure(NamedTuple):
    ods_id: int
    org_id: str
    collector_time: int
    size_bytes: int
    event_id: str
    revision: int
    event_time: int
    status: Status
    failures: int
    retry_ms: int
    error_code: str
    error_message: str


def enqueue(tx: Transaction, events: Iterable[tuple[int, str, int, int]]) -> None:
    """They have the fields of `Queued`, and come in order."""
    runs: list[list[Any]] = []
    for ods_id, org_id, at_ms, size in events:
        if runs and (run := runs[-1])[0] == ods_id - 1 and run[2] == org_id and run[3] == at_ms:
            run[0], run[4] = ods_id, run[4] + size
        else:
            runs.append([ods_id, ods_id, org_id, at_ms, size])
    tx.insert(queue, [(*run[:4], run[4] // (run[0] - run[1] + 1)) for run in runs])


def dequeue(tx: Transaction, ods_ids: Collection[int]) -> int:
    """Return how many of them were waiting, for their first try or for another."""
    gone, count, rest = set(ods_ids), 0, []
    for last_id, first_id, *about in tx.rows(
        delete(queue).where(holding(tx, queue, gone)).returning(*queue.c)
    ):
        left = set(range(first_id, last_id + 1)) - gone
        rest += [(last, first, *about) for first, last in runs_of(left)]
        count += last_id - first_id + 1 - len(left)
    tx.insert(queue, rest)
    if count < len(gone):
        count += tx.execute(delete(failures).where(*_retrying(tx, gone)))
    return count


def discard(tx: Transaction, ods_ids: Collection[int]) -> None:
    """They are never to be projected, whether they wait or are dead letters."""
    if ods_ids:
        dequeue(tx, ods_ids)
        tx.execute(delete(failures).where(tx.one_of(_failure.ods_id, ods_ids)))


def next_due(
    tx: Transaction, now_ms: int, count: int, bytes_max: int, share: tuple[int, int]
) -> list[int]:
    """The first that are to be tried now. A cursor would skip retries and late commits.

    The orgs are divided among the second of `share`, and only those of the first are taken.
    """
    # No wait is longer than an hour, so a later time was set while the clock was ahead.
    due = with_status("retry").where(~_failure.retry_ms.between(now_ms + 1, now_ms + 2 * HOUR_MS))
    retries = (
        (row.ods_id, *row[:4]) for row in tx.rows(due.limit(count) if share[1] == 1 else due)
    )
    page: list[int] = []
    for last_id, first_id, org_id, _, size in merge(_runs(tx), retries):
        if share[1] == 1 or crc32(org_id.encode()) % share[1] == share[0]:
            room = max(min(count - len(page), bytes_max // max(size, 1)), not page)
            page += (taken := range(first_id, last_id + 1)[:room])
            bytes_max -= len(taken) * size
            if len(page) == count or first_id + room <= last_id:
                break
    return page


def _runs(tx: Transaction) -> Iterator[Row]:
    after_id = 0
    while runs := tx.rows(_IN_ORDER.where(_run.last_ods_id > after_id).limit(_RUNS_PER_READ)):
        yield from map(tuple, runs)
        if len(runs) < _RUNS_PER_READ:
            return
        after_id = runs[-1].last_ods_id


def waiting_ids(tx: Transaction, ods_ids: Collection[int]) -> list[int]:
    """In order, those that wait, for their first try or for another."""
    runs = tx.rows(select(queue).where(holding(tx, queue, ods_ids)))
    rest = set(ods_ids).difference(*(range(r.first_ods_id, r.last_ods_id + 1) for r in runs))
    if rest:
        rest.difference_update(tx.values(select(_failure.ods_id).where(*_retrying(tx, rest))))
    return sorted(set(ods_ids) - rest)


def waiting_among(tx: Transaction, ods_ids: Collection[int]) -> dict[int, Queued]:
    """Those that wait, for their first try or for another."""
    wanted = set(ods_ids)
    found = {
        ods_id: Queued(ods_id, *about)
        for last_id, first_id, *about in tx.rows(select(queue).where(holding(tx, queue, wanted)))
        for ods_id in wanted.intersection(range(first_id, last_id + 1))
    }
    if rest := wanted - found.keys():
        retrying = tx.rows(select(failures).where(*_retrying(tx, rest)))
        found |= {row.ods_id: Queued(*row[:4]) for row in retrying}
    return found


def failures_among(tx: Transaction, ods_ids: Collection[int]) -> dict[int, Failure]:
    found = tx.rows(select(failures).where(tx.one_of(_failure.ods_id, ods_ids)))
    return {row.ods_id: Failure(*row) for row in found}


def unprojected_among(tx: Transaction, ods_ids: Collection[int]) -> set[int]:
    return {*waiting_ids(tx, ods_ids), *failures_among(tx, ods_ids)}


def is_unprojected(ods_id: ColumnElement[int]) -> ColumnElement[bool]:
    next_run = select(_run.first_ods_id).where(_run.last_ods_id >= ods_id)
    first_id = next_run.order_by(_run.last_ods_id).limit(1).correlate_except(queue)
    has_failed = exists().where(_failure.ods_id == ods_id).correlate_except(failures)
    return unplanned(first_id.scalar_subquery() <= ods_id) | has_failed


def is_projected(tx: Transaction, org_id: str, event_id: str) -> bool | None:
    """Of the event's lowest revision. None if no revision is stored."""
    keys = keys_of(tx, [(org_id, event_id)]).get((org_id, event_id))
    return not unprojected_among(tx, [keys[0].ods_id]) if keys else None


def store_failures(tx: Transaction, failed: Collection[Failure]) -> None:
    """They must not be in the queue."""
    tx.insert(failures, list(failed))


def try_again(tx: Transaction, ods_ids: Collection[int]) -> None:
    """Put dead letters back in the queue, as if they had never failed."""
    these = (tx.one_of(_failure.ods_id, ods_ids), unindexed(_failure.status) == "dead_letter")
    rows = tx.rows(delete(failures).where(*these).returning(*list(failures.c)[:4]))
    enqueue(tx, sorted(Queued(*row) for row in rows))


def with_status(
    status: Status, after_id: int = 0, org_id: str | None = None, event_id: str | None = None
) -> Select[*tuple[Any, ...]]:
    """The failures that have one status, in the order that their events were stored."""
    # With an equality, PostgreSQL would walk the primary key, past those of the other status.
    order = (_failure.status, _failure.ods_id)
    within = (tuple_(*order) > (status, after_id), _failure.status <= status)
    of_org = [] if org_id is None else [_failure.org_id == org_id]
    of_event = [] if event_id is None else [_failure.event_id == event_id]
    return select(failures).where(*within, *of_org, *of_event).order_by(*order)


def count_unprojected(tx: Transaction, org_id: str | None = None) -> Counter[str]:
    """How many events are `pending`, and how many have each status of a failure."""
    failed = select(_failure.status, func.count()).group_by(_failure.status)
    pending = select(func.sum(_LENGTH))
    if org_id is not None:
        failed = failed.where(_failure.org_id == org_id)
        pending = pending.where(_run.org_id == org_id)
    return Counter(dict(map(tuple, tx.rows(failed)), pending=int(tx.value(pending) or 0)))


def oldest_pending(tx: Transaction) -> Queued | None:
    run = tx.row(_IN_ORDER.limit(1))
    return Queued(*run[1:]) if run else None


def has_pending(tx: Transaction, at_least: int) -> bool:
    # The span of the ids is cheap to find, and the count can never be larger than it.
    oldest, last = oldest_pending(tx), select(func.max(_run.last_ods_id))
    if oldest is None or tx.value(last) - oldest.ods_id + 1 < at_least:
        return False
    return bool(tx.value(select(func.sum(_LENGTH))) >= at_least)


def _retrying(tx: Transaction, ods_ids: Collection[int]) -> list[ColumnElement[bool]]:
    return [tx.one_of(_failure.ods_id, ods_ids), unindexed(_failure.status) == "retry"]

"""Deletes raw events, or changes them, in the database and in the archive.

Each step commits alone. The keys stay, so a resend is still a duplicate.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import delete, select

from meterbook.core.errors import Conflict, Unavailable
from meterbook.core.events.decoding import decode_checked
from meterbook.core.events.event import UsageEvent, times_of
from meterbook.core.times import LAST_MS
from meterbook.ops.archive.archiving import shrink, write_file
from meterbook.storage.database import Database
from meterbook.storage.event_queue import unprojected_among
from meterbook.storage.installation import add_to_count, read_installation
from meterbook.storage.parquet import read_rows
from meterbook.storage.raw_events import DAMAGED, change_events, note_earliest, read_batches
from meterbook.storage.schema import (
    conflicts,
    raw_archives,
    raw_batches,
    reported_amounts,
)
from meterbook.storage.transaction import Transaction

# Given an event's `ods_id`, its JSON, and whether it has been projected, it returns the JSON that
# is to be kept. Only one that has been projected may be deleted.
Judge = Callable[[int, str, bool], str | None]
# It is given the events that a transaction deletes.
OnDelete = Callable[[Transaction, Mapping[int, UsageEvent]], None]

_BATCHES_PER_STEP = 40


class LostFiles(Unavailable):
    """A sweep has done all the rest, and could not read some archived files."""


def delete_old_events(db: Database, before_ms: int) -> Iterator[int]:
    """For `raw_days`. Each step gives the number of events that it deleted."""

    def judge(_: int, json: str, is_projected: bool) -> str | None:
        return None if is_projected and _time_of(json) < before_ms else json

    is_old, deleted = conflicts.c.first_seen_ms < before_ms, 0
    with db.read() as tx:
        has_old_conflicts = tx.row(select(conflicts.c.ods_id).where(is_old).limit(1))
    if has_old_conflicts:
        with db.write(background=True) as tx:
            tx.execute(delete(conflicts).where(is_old))
    for count in sweep(db, judge, lambda *_: None, before_ms):
        deleted += count
        yield count
    yield from shrink(db) if deleted else ()


def sweep(
    db: Database, judge: Judge, on_delete: OnDelete, before_ms: int = LAST_MS
) -> Iterator[int]:
    """Judge at least every event from before a time. A lost file holds up no other."""
    after_id, last = 0, raw_batches.c.last_ods_id
    wanted = select(last).where(raw_batches.c.earliest_ms < before_ms).order_by(last)
    while True:
        with db.read() as tx:
            if not (ids := tx.values(wanted.where(last > after_id).limit(_BATCHES_PER_STEP))):
                break
            batches, after_id = list(read_batches(tx, tx.one_of(last, ids))), ids[-1]
            events = {ods_id: json for batch in batches for ods_id, json in batch.events.items()}
            waiting = unprojected_among(tx, events)
        if not all(batch.events for batch in batches):
            raise Conflict(DAMAGED)
        judged = {n: judge(n, json, n not in waiting) for n, json in events.items()}
        changes = {ods_id: json for ods_id, json in judged.items() if json is not events[ods_id]}
        earliest = {
            batch.last_ods_id: min(
                map(_time_of, filter(None, map(judged.get, batch.events))), default=0
            )
            for batch in (batches if before_ms < LAST_MS else ())
        }
        if not (changes or any(at_ms >= before_ms for at_ms in earliest.values())):
            yield 0
            continue
        with db.write(background=True) as tx:
            count = change_events(tx, changes)
            for last_id, at_ms in earliest.items():
                note_earliest(tx, last_id, at_ms)
            _note_deleted(tx, {n: events[n] for n in changes if changes[n] is None}, on_delete)
            _count_deleted(tx, count)
        yield count
    with db.read() as tx:
        files = tx.rows(select(raw_archives).where(raw_archives.c.earliest_ms < before_ms))
    lost = []
    for file in files:
        if file.is_unconverted or not db.archive.is_readable(file):
            lost.append(file.file_name)
        else:
            yield _sweep_file(db, file, judge, on_delete)
    if lost:
        raise LostFiles(f"an archived file is missing or damaged: {', '.join(lost)}")


def _sweep_file(db: Database, file: Any, judge: Judge, on_delete: OnDelete) -> int:
    rows: Sequence[Any] = list(read_rows(db.archive.folder / file.file_name))
    judged = [(ods_id, at_ms, judge(ods_id, json, True)) for ods_id, at_ms, json in rows]
    kept = [row for row in judged if row[2] is not None]
    new = write_file(db.archive, kept) if kept and kept != rows else file
    gone = {row[0]: row[2] for row, its in zip(rows, judged, strict=True) if its[2] is None}
    this = raw_archives.c.file_name == file.file_name
    with db.write(background=True) as tx:
        _note_deleted(tx, gone, on_delete)
        # A file's count is of the events that left the database for it, whatever became of them.
        left = sum(tx.values(delete(raw_archives).where(this).returning(raw_archives.c.events)))
        if kept:
            named = (new.file_name, new.sha256, new.size_bytes, kept[0][0], kept[-1][0])
            earliest_ms = min(_time_of(row[2] or "") for row in kept)
            tx.accumulate(raw_archives, [(*named, left, 0, earliest_ms)], ["events"])
        else:
            _count_deleted(tx, left)
    if kept != rows:
        db.archive.remove(file.file_name)
    return len(gone)


def _note_deleted(tx: Transaction, jsons: Mapping[int, str], on_delete: OnDelete) -> None:
    events = {ods_id: decode_checked(json) for ods_id, json in jsons.items()}
    own = read_installation(tx).currency
    foreign = [
        (ods_id, str(event.billable_amount), event.currency)
        for ods_id, event in events.items()
        if event.billable_amount is not None and (event.currency or own).upper() != own
    ]
    tx.insert_new(reported_amounts, foreign)
    tx.execute(delete(conflicts).where(tx.one_of(conflicts.c.ods_id, events)))
    on_delete(tx, events)


def _count_deleted(tx: Transaction, count: int) -> None:
    if count:
        add_to_count(tx, "deleted_events", count)


def _time_of(json: str) -> int:
    return times_of(decode_checked(json))[0]

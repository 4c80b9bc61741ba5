"""Moves old raw events into Parquet files. Each step commits alone, so a crash loses only progress.

The rows of the books and the keys of raw events stay, so a resend, a refund or a late settlement
works the same on an archived month.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing

from sqlalchemy import Column

from meterbook.core.errors import Conflict, Unavailable
from meterbook.core.events.decoding import decode_checked
from meterbook.core.events.event import times_of
from meterbook.storage.archive import Archive
from meterbook.storage.database import Database
from meterbook.storage.event_queue import unprojected_among
from meterbook.storage.files import StoredFile, as_arrays
from meterbook.storage.log.head import lock_head, read_head
from meterbook.storage.parquet import check_holds
from meterbook.storage.raw_events import DAMAGED, last_stored_id, read_batches, remove_events
from meterbook.storage.schema import raw_archives, raw_batches
from meterbook.storage.transaction import Row, Transaction
from meterbook.storage.types import INT, TEXT

_EVENTS_PER_WRITE = 2_000
_FILE_EVENTS = 30_000
_FILE_BYTES = 12 * 2**20
_COLUMNS = (Column("ods_id", INT), Column("collector_time", INT), Column("raw_event_json", TEXT))
# Raw events are written once and seldom read, so they are worth compressing hard.
_COMPRESSION = 9


def archive_raw_events(db: Database, before_ms: int) -> Iterator[int]:
    """Each step gives the number of events that it removed."""
    with db.read() as tx:
        after_id, last_id = 0, last_stored_id(tx)
    while after_id < last_id:
        with db.read() as tx:
            rows, after_id = _next_file(tx, before_ms, after_id, last_id)
            erasures = read_head(tx).erasures
        ids = [row[0] for row in rows]
        archive = (*write_file(db.archive, rows), ids[0], ids[-1]) if rows else ()
        del rows
        yield 0
        for first in range(0, len(ids), _EVENTS_PER_WRITE):
            with db.write(background=True) as tx:
                if lock_head(tx, is_counted=False).erasures != erasures:
                    raise Unavailable("an erasure has changed the events; run it again")
                removed = _remove(tx, ids[first : first + _EVENTS_PER_WRITE], archive)
                tx.release_free_space()
            yield removed
    yield from shrink(db) if last_id else ()


def shrink(db: Database) -> Iterator[int]:
    """Give the database's free space back, in steps."""
    has_more = True
    while has_more:
        with db.write(background=True) as tx:
            has_more = tx.release_free_space()
        yield 0


def _next_file(
    tx: Transaction, before_ms: int, after_id: int, last_id: int
) -> tuple[list[Row], int]:
    """The rows of the next file, and the id after which to look next."""
    rows: list[Row] = []
    seen = used_bytes = 0
    within = raw_batches.c.last_ods_id.between(after_id + 1, last_id)
    with closing(read_batches(tx, within, raw_batches.c.earliest_ms < before_ms)) as batches:
        for batch in batches:
            staying = unprojected_among(tx, range(batch.first_ods_id, batch.last_ods_id + 1))
            if not batch.events and len(staying) < batch.count_stored:
                raise Conflict(DAMAGED)
            for ods_id, json in batch.events.items():
                if ods_id not in staying and times_of(decode_checked(json))[0] < before_ms:
                    rows.append((ods_id, batch.collector_time, json))
                    used_bytes += len(json)
            seen += batch.count_stored
            if seen >= _FILE_EVENTS or used_bytes >= _FILE_BYTES:
                return rows, batch.last_ods_id
    return rows, last_id


def write_file(archive: Archive, rows: Sequence[Row]) -> StoredFile:
    """Each row is an `ods_id`, a `collector_time` and the JSON. They are in order."""
    stem, raw = f"raw-{rows[0][0]:012}-{rows[-1][0]:012}", {"raw": as_arrays(_COLUMNS, [rows])}
    file = archive.store(stem, "SELECT * FROM raw", raw, _COMPRESSION)
    check_holds(archive.folder / file.file_name, rows)
    return file


def _remove(tx: Transaction, ods_ids: Sequence[int], archive: Row) -> int:
    removed = remove_events(tx, ods_ids)
    tx.accumulate(raw_archives, [(*archive, removed, 0, 0)], ["events"])
    return removed

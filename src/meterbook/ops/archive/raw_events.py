"""Moves old raw events that have been projected into Parquet files."""

from collections.abc import Iterator, Sequence

from sqlalchemy import ColumnElement, func, select

from meterbook.storage.database import Database
from meterbook.storage.files import as_arrays
from meterbook.storage.parquet import check_holds
from meterbook.storage.raw_batches import intact_json_of, remove_events
from meterbook.storage.schema import ods, raw_archives
from meterbook.storage.transaction import Row, Transaction

_EVENTS_PER_WRITE = 2_000
_FILE_EVENTS = 30_000
_FILE_BYTES = 12 * 2**20
_COLUMNS = (ods.c.ods_id, ods.c.collector_time, ods.c.raw_event_json)
# Raw events are written once and seldom read, so they are worth compressing hard.
_COMPRESSION = 9


def archive_raw_events(db: Database, before_ms: int) -> Iterator[int]:
    """Each step gives the number of events that it removed."""
    with db.read() as tx:
        first_id, last_id = (tx.value(select(f(ods.c.ods_id))) or 0 for f in (func.min, func.max))
    is_old = (ods.c.event_time < before_ms) & (ods.c.dwd_status == "projected")
    after_id = first_id - 1
    while after_id < last_id:
        with db.read() as tx:
            ids, after_id = _next_file(tx, is_old, after_id)
            archive = _write(tx, ids) if ids else ()
        yield 0
        for first in range(0, len(ids), _EVENTS_PER_WRITE):
            with db.write(background=True) as tx:
                removed = _remove(tx, ids[first : first + _EVENTS_PER_WRITE], archive)
                tx.release_free_space()
            yield removed


def _next_file(
    tx: Transaction, is_old: ColumnElement[bool], after_id: int
) -> tuple[list[int], int]:
    """The ids of the events for the next file, and the id after which to look next."""
    last_id = after_id + _FILE_EVENTS
    sizes = select(ods.c.ods_id, ods.c.raw_size).where(ods.c.ods_id.between(after_id + 1, last_id))
    ids: list[int] = []
    used_bytes = 0
    for ods_id, raw_size in tx.rows(sizes.where(is_old).order_by(ods.c.ods_id)):
        if used_bytes >= _FILE_BYTES:
            return ids, ids[-1]
        ids.append(ods_id)
        used_bytes += raw_size
    return ids, last_id


def _write(tx: Transaction, ods_ids: Sequence[int]) -> Row:
    """Return the file's row of `raw_archives`, less its count of events."""
    json, times = intact_json_of(tx, ods_ids), select(ods.c.ods_id, ods.c.collector_time)
    times = times.where(tx.one_of(ods.c.ods_id, ods_ids)).order_by(ods.c.ods_id)
    rows = [(ods_id, at_ms, json[ods_id]) for ods_id, at_ms in tx.rows(times)]
    stem, raw = f"raw-{ods_ids[0]:012}-{ods_ids[-1]:012}", {"raw": as_arrays(_COLUMNS, [rows])}
    file = tx.archive.store(stem, "SELECT * FROM raw", raw, _COMPRESSION)
    check_holds(tx.archive.folder / file.file_name, (), iter(rows))
    return *file, ods_ids[0], ods_ids[-1]


def _remove(tx: Transaction, ods_ids: Sequence[int], archive: Row) -> int:
    removed = remove_events(tx, ods_ids)
    tx.accumulate(raw_archives, [(*archive, removed)], ["events"])
    return removed

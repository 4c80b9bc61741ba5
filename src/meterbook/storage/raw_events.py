"""Raw events: their JSON as it arrived, compressed in batches, and later in the archive."""

from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec
import zstandard
from sqlalchemy import ColumnElement, FromClause, Table, and_, func, select

from meterbook.core.errors import Conflict, Unavailable
from meterbook.storage.schema import raw_archives, raw_batches
from meterbook.storage.transaction import Row, Transaction

DAMAGED = "a stored event is damaged; run: meterbook verify"

# Reading one event means reading its whole batch, so batches are small.
_BATCH_BYTES = 2**17

_batch = raw_batches.c
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(dict[int, str]).decode


class Batch(NamedTuple):
    first_ods_id: int
    last_ods_id: int
    collector_time: int
    count_stored: int
    # By `ods_id`. It is empty if the batch is damaged.
    events: dict[int, str]


def take_ids(tx: Transaction, count: int) -> Sequence[int]:
    return tx.next_ids(raw_batches, count)


def store_batches(
    tx: Transaction, events: Iterable[tuple[int, int, int, str]], now_ms: int
) -> None:
    """Each event has its place among the ids that were taken, its id, its time and its JSON."""
    batches: list[tuple[dict[int, str], list[int]]] = []
    size, offset = _BATCH_BYTES, 0
    for place, ods_id, event_ms, json in events:
        # Where the ids jump, another collector has those between, and batches must not overlap.
        if size >= _BATCH_BYTES or ods_id - place != offset:
            batches.append((own := dict[int, str](), times := list[int]()))
            size, offset = 0, ods_id - place
        own[ods_id] = json
        times.append(event_ms)
        size += len(json)
    rows = [(max(b), min(b), now_ms, min(times), len(b), _packed(b)) for b, times in batches]
    tx.insert(raw_batches, rows)


def last_stored_id(tx: Transaction) -> int:
    return tx.value(select(func.max(_batch.last_ods_id))) or 0


def read_batches(tx: Transaction, *conditions: ColumnElement[bool]) -> Generator[Batch, None, None]:
    """In order, and in bounded memory."""
    in_order = select(raw_batches).where(*conditions).order_by(_batch.last_ods_id)
    for page in tx.pages(in_order, 50):
        for last_id, first_id, at_ms, _, count, content in page:
            yield Batch(first_id, last_id, at_ms, count, _unpacked(content))


def json_of(tx: Transaction, ods_ids: Collection[int]) -> dict[int, str]:
    """Of those events that the database has whole."""
    wanted = set(ods_ids)
    return {
        ods_id: json
        for batch in (read_batches(tx, holding(tx, raw_batches, wanted)) if wanted else ())
        for ods_id, json in batch.events.items()
        if ods_id in wanted
    }


def stored_events(tx: Transaction, ods_ids: Collection[int]) -> dict[int, str]:
    """Each event's JSON, from the database or the archive. One that was deleted is left out."""
    found = json_of(tx, ods_ids)
    if gone := [ods_id for ods_id in ods_ids if ods_id not in found]:
        if not all(batch.events for batch in read_batches(tx, holding(tx, raw_batches, gone))):
            raise Conflict(DAMAGED)
        found |= _from_archive(tx, gone)
    return found


def remove_events(tx: Transaction, ods_ids: Collection[int]) -> int:
    return change_events(tx, dict.fromkeys(ods_ids))


def change_events(tx: Transaction, changes: Mapping[int, str | None]) -> int:
    """Write their batches again. None removes an event. Return how many were removed."""
    touched, removed = select(raw_batches).where(holding(tx, raw_batches, changes)), 0
    for row in tx.rows(touched.order_by(_batch.last_ods_id).with_for_update()) if changes else ():
        events = _unpacked(row.content)
        kept = {n: new for n, json in events.items() if (new := changes.get(n, json)) is not None}
        this = _batch.last_ods_id == row.last_ods_id
        if kept:
            values = {"events": len(kept), "content": _packed(kept)}
            tx.execute(raw_batches.update().where(this).values(values))
        elif events:
            tx.execute(raw_batches.delete().where(this))
        removed += len(events) - len(kept)
    return removed


def note_earliest(tx: Transaction, last_ods_id: int, earliest_ms: int) -> None:
    """For a batch whose earliest events have left it."""
    this = _batch.last_ods_id == last_ods_id
    tx.execute(raw_batches.update().where(this).values(earliest_ms=earliest_ms))


def runs_of(ods_ids: Iterable[int]) -> list[Row]:
    """The first and the last of each run of consecutive ids, in order."""
    ids = set(ods_ids)
    firsts, lasts = (sorted(n for n in ids if n + step not in ids) for step in (-1, 1))
    return list(zip(firsts, lasts, strict=True))


def holding(tx: Transaction, table: Table, ods_ids: Iterable[int]) -> ColumnElement[bool]:
    """A condition that a row spans any of the ids. No two of the table's rows may overlap."""
    (spanning, next_up), key = _aliases(table), table.c.last_ods_id
    runs = tx.table_of([key, key], runs_of(ods_ids))
    reach = select(func.min(next_up.c.last_ods_id)).where(next_up.c.last_ods_id >= runs.c.c1)
    end = func.coalesce(reach.correlate(runs).scalar_subquery(), runs.c.c1)
    overlaps = and_(
        spanning.c.last_ods_id.between(runs.c.c0, end), spanning.c.first_ods_id <= runs.c.c1
    )
    return key.in_(select(spanning.c.last_ods_id).select_from(runs.outerjoin(spanning, overlaps)))


@cache
def _aliases(table: Table) -> tuple[FromClause, FromClause]:
    return table.alias(), table.alias()


def _packed(events: dict[int, str]) -> bytes:
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(_encode(events))


def _unpacked(content: bytes) -> dict[int, str]:
    try:
        return _decode(zstandard.decompress(content))
    except zstandard.ZstdError:
        return {}


def _from_archive(tx: Transaction, archived: list[int]) -> dict[int, str]:
    files: list[Any] = [
        file
        for file in tx.rows(select(raw_archives))
        if any(file.first_ods_id <= ods_id <= file.last_ods_id for ods_id in archived)
    ]
    for file in files:
        if not tx.archive.is_readable(file):
            raise Unavailable(f"an archived file is missing or damaged: {file.file_name}")
        if file.is_unconverted:
            raise Unavailable(f"{file.file_name} has yet to be upgraded; run: meterbook verify")
    if not files:
        return {}
    from meterbook.storage.dialects import duck

    paths = [duck.literal_path(tx.archive.folder / file.file_name) for file in files]
    sql = f"SELECT ods_id, raw_event_json FROM {duck.PARQUET_FILES} WHERE list_contains(?, ods_id)"
    return dict(row for page in duck.pages(sql, [paths, archived]) for row in page)

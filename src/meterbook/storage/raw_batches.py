"""The JSON of the raw events in the database. It is compressed in batches, as it arrived."""

from collections.abc import Collection, Iterable, Iterator

import msgspec
import zstandard
from sqlalchemy import delete, exists, select

from meterbook.core.errors import Conflict
from meterbook.storage.hints import unplanned
from meterbook.storage.schema import ods, raw_batches
from meterbook.storage.transaction import Transaction

# Reading one event means reading its whole batch, so batches are small.
_BATCH_BYTES = 2**17

_batch = raw_batches.c
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(dict[int, str]).decode


def store_batches(tx: Transaction, events: Iterable[tuple[int, str]]) -> list[int]:
    """Takes each event's id and JSON, in order of id. Returns each one's `batch_no`."""
    batches: dict[int, dict[int, str]] = {}
    numbers, batch_no, size = [], 0, _BATCH_BYTES
    for ods_id, json in events:
        if size >= _BATCH_BYTES:
            batch_no, size, batches[ods_id] = ods_id, 0, {}
        batches[batch_no][ods_id] = json
        size += len(json)
        numbers.append(batch_no)
    compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
    tx.insert(raw_batches, [(n, max(each), compress(_encode(each))) for n, each in batches.items()])
    return numbers


def json_of(
    tx: Transaction, ods_ids: Collection[int], statuses: Collection[str] = ()
) -> dict[int, str]:
    """Of those events that the database has. One whose batch is damaged has an empty text."""
    stored = select(ods.c.ods_id, ods.c.batch_no, ods.c.raw_event_json)
    if statuses:
        stored = stored.where(unplanned(ods.c.dwd_status.in_(statuses)))
    rows = tx.rows(stored.where(tx.one_of(ods.c.ods_id, ods_ids)))
    found = {ods_id: json for ods_id, _, json in rows}
    wanted = select(_batch.content).where(tx.one_of(_batch.batch_no, {row[1] for row in rows}))
    for page in tx.pages(wanted, 100):
        for (content,) in page:
            found.update(event for event in _events_in(content).items() if event[0] in found)
    return found


def intact_json_of(tx: Transaction, ods_ids: Collection[int]) -> dict[int, str]:
    if not all((found := json_of(tx, ods_ids)).values()):
        raise Conflict("a stored event is damaged; run: meterbook verify")
    return found


def remove_events(tx: Transaction, ods_ids: Collection[int]) -> int:
    """A batch goes with the last of its events. Returns how many events there were."""
    removing = delete(ods).where(tx.one_of(ods.c.ods_id, ods_ids))
    numbers = tx.values(removing.returning(ods.c.batch_no))
    is_needed = exists().where(
        ods.c.ods_id.between(_batch.batch_no, _batch.last_ods_id), ods.c.batch_no == _batch.batch_no
    )
    tx.execute(delete(raw_batches).where(tx.one_of(_batch.batch_no, set(numbers)), ~is_needed))
    return len(numbers)


def unreadable_batches(tx: Transaction) -> Iterator[int]:
    """The number of each batch that events need, and that is missing or damaged."""
    is_there = exists().where(_batch.batch_no == ods.c.batch_no)
    yield from tx.values(select(ods.c.batch_no).where(ods.c.batch_no != 0, ~is_there).distinct())
    for page in tx.pages(select(_batch.batch_no, _batch.content), 100):
        yield from (batch_no for batch_no, content in page if not _events_in(content))


def _events_in(content: bytes) -> dict[int, str]:
    try:
        return _decode(zstandard.decompress(content))
    except zstandard.ZstdError:
        return {}

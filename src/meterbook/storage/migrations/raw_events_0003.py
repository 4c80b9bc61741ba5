"""The part of migration 0003 that converts raw events, from either of the released formats."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import msgspec
import zstandard
from sqlalchemy import MetaData, Table, func, select, text, tuple_

from meterbook.core.digests import digest128
from meterbook.storage.transaction import Row, Transaction
from meterbook.storage.upgrade_progress import report_step

# The first release stored a number in place of each of these names of fields.
_NAMES = """
    event_id org_id event_time request_status occurred_at request_id account_id virtual_key_id
    credential_id provider_code model requested_model service_tier request_path protocol_type
    seat_id project revision subscription http_status_code error_code error_message generate
    ttft_ms latency_ms input_tokens output_tokens reasoning_tokens total_tokens cached_input_tokens
    cache_read_input_tokens cache_creation_input_tokens cache_creation_1h_input_tokens
    web_search_requests input_includes_cache usage_quality completion billable_amount currency
    virtual_key_revision binding_id provider_id app_slug content_hash source_id source_seq
    virtual_key_hash real_key_hash quota_headers
""".split()  # noqa: SIM905
_NUMBERED = {f"#{number}": name for number, name in enumerate(_NAMES)}
_PAGE_SIZE = 2_000
_PAGE_BYTES = 2**24
_BATCH_BYTES = 2**17

_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def spelled_out(stored: str) -> str:
    """The second release put a space before the text as received, to tell it from the first's."""
    if stored.startswith(" "):
        return stored[1:]
    try:
        fields = _decode_fields(stored).items()
    except msgspec.DecodeError:
        return stored  # it was damaged before, and must not keep the books from opening
    named = {_NUMBERED.get(name) or name.removeprefix("#"): value for name, value in fields}
    return msgspec.json.encode(named).decode()


def convert_raw_events(tx: Transaction) -> None:
    """The new tables are there, and empty."""
    released_id = tx.value(text("SELECT released_ods_id FROM installation")) or 0
    _convert_keys(tx, released_id)
    _convert_batches(tx)
    _convert_queue(tx)
    conflicts = _table(tx, "usage_event_conflicts")
    for page in _pages(tx, conflicts, "Converting the conflicting copies"):
        tx.replace(conflicts, [(*row[:6], spelled_out(row[6]), *row[7:]) for row in page])
    # A file cannot change in a transaction, so each is converted afterwards.
    marking = text("UPDATE raw_archives SET is_unconverted = 1 WHERE first_ods_id <= :id")
    tx.execute(marking.bindparams(id=released_id))


def _convert_keys(tx: Transaction, released_id: int) -> None:
    """Sorting them first is far faster than writing each to its place in the index."""
    columns = "digest_high, digest_low, revision, ods_id, fingerprint, ignores_extras"
    tx.execute(text(f"CREATE TABLE unsorted_keys AS SELECT {columns} FROM raw_event_keys"))
    unsorted = _table(tx, "unsorted_keys")
    for page in _pages(tx, _table(tx, "usage_event_keys"), "Converting the events' ids"):
        rows = [(*digest128(row[:2]), *row[2:], row[3] <= released_id) for row in page]
        tx.insert(unsorted, rows)
    report_step("Indexing the events' ids")
    sorting = f"SELECT {columns} FROM unsorted_keys ORDER BY 1, 2, 3"
    tx.execute(text(f"INSERT INTO raw_event_keys ({columns}) {sorting}"))
    tx.execute(text("DROP TABLE unsorted_keys"))


def _convert_batches(tx: Transaction) -> None:
    """They are made anew, because the old ones can overlap, and hold events that have left."""
    old, new = _table(tx, "raw_batches"), _table(tx, "raw_event_batches")
    for page in _pages(tx, _table(tx, "usage_event_ods"), "Converting the raw events"):
        wanted = tx.one_of(old.c.batch_no, {row.batch_no for row in page})
        stored: dict[int, str] = {}
        for content in tx.values(select(old.c.content).where(wanted)):
            stored |= _unpacked(content)
        tx.insert(new, list(_batches(page, stored)))
    # The ids of events that have left must not be given again.
    tables = (_table(tx, name) for name in ("usage_event_ods", "usage_event_keys", "undone_events"))
    tx.note_bulk_load(new, max(tx.value(select(func.max(t.c.ods_id))) or 0 for t in tables))


def _batches(page: Sequence[Any], stored: dict[int, str]) -> Iterator[Row]:
    def kind(row: Any) -> tuple[int, bool]:
        return row.collector_time, bool(row.raw_event_json or row.ods_id in stored)

    compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
    for (at_ms, is_whole), together in groupby(page, kind):
        for rows in _up_to(_BATCH_BYTES, list(together)):
            content = b""  # what was damaged stays so, and `verify` goes on naming it
            if is_whole:
                events = {r.ods_id: spelled_out(r.raw_event_json or stored[r.ods_id]) for r in rows}
                content = compress(msgspec.msgpack.encode(events))
            earliest_ms = min(row.event_time for row in rows)
            yield rows[-1].ods_id, rows[0].ods_id, at_ms, earliest_ms, len(rows), content


def _up_to(size_max: int, rows: Sequence[Any]) -> Iterator[Sequence[Any]]:
    first = size = 0
    for end, row in enumerate(rows, 1):
        size += row.raw_size
        if size >= size_max or end == len(rows):
            yield rows[first:end]
            first, size = end, 0


def _unpacked(content: bytes) -> dict[int, str]:
    try:
        return msgspec.msgpack.decode(zstandard.decompress(content), type=dict[int, str])
    except zstandard.ZstdError:
        return {}


def _convert_queue(tx: Transaction) -> None:
    unprojected = "FROM usage_event_ods WHERE dwd_status <> 'projected' AND dwd_status"
    for statement in (
        f"""INSERT INTO raw_event_queue (last_ods_id, first_ods_id, org_id, collector_time,
            size_bytes) SELECT ods_id, ods_id, org_id, collector_time, raw_size
            {unprojected} = 'pending'""",
        f"""INSERT INTO raw_event_failures (ods_id, org_id, collector_time, size_bytes, event_id,
            revision, event_time, status, failures, retry_ms, error_code, error_message)
            SELECT ods_id, org_id, collector_time, raw_size, event_id, revision, event_time,
            dwd_status, dwd_retry_count, dwd_next_retry_at, dwd_last_error_code, dwd_last_error_msg
            {unprojected} <> 'pending'""",
    ):
        tx.execute(text(statement))


def _table(tx: Transaction, name: str) -> Table:
    return Table(name, MetaData(), autoload_with=tx.connection)


def _pages(tx: Transaction, table: Table, step: str) -> Iterator[Sequence[Any]]:
    key = list(table.primary_key.columns)
    count, done = tx.value(select(func.count()).select_from(table)), 0
    first = wanted = select(table).order_by(*key).limit(_PAGE_SIZE)
    while page := tx.rows(wanted):
        report_step(step, done / count)
        yield from _up_to(_PAGE_BYTES, page) if "raw_size" in table.c else [page]
        done += len(page)
        wanted = first.where(tuple_(*key) > tuple(getattr(page[-1], c.name) for c in key))

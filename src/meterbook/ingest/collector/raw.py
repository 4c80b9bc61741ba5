"""Reads raw events back, from the database or from the archive."""

from collections.abc import Collection

from sqlalchemy import func, select

from meterbook.core.errors import Unavailable
from meterbook.ingest.collector.stored_form import spell_out
from meterbook.storage.files import is_intact
from meterbook.storage.schema import event_keys, ods, raw_archives
from meterbook.storage.transaction import Transaction


def status_of(tx: Transaction, org_id: str, event_id: str) -> str | None:
    """The `dwd_status` of some revision of an event; None if none is stored."""
    found: str | None = tx.value(
        select(func.coalesce(ods.c.dwd_status, "projected"))
        .select_from(event_keys.outerjoin(ods, ods.c.ods_id == event_keys.c.ods_id))
        .where(event_keys.c.org_id == org_id, event_keys.c.event_id == event_id)
    )
    return found


def raw_events(tx: Transaction, ods_ids: Collection[int]) -> dict[int, str]:
    stored = select(ods.c.ods_id, ods.c.raw_event_json).where(tx.one_of(ods.c.ods_id, ods_ids))
    found: dict[int, str] = dict(map(tuple, tx.rows(stored)))
    archived = [ods_id for ods_id in ods_ids if ods_id not in found]
    if archived:
        found |= _from_archive(tx, archived)
    return {ods_id: spell_out(stored) for ods_id, stored in found.items()}


def _from_archive(tx: Transaction, archived: list[int]) -> dict[int, str]:
    from meterbook.storage.dialects import duck

    paths = []
    for file in tx.rows(select(raw_archives)):
        if any(file.first_ods_id <= ods_id <= file.last_ods_id for ods_id in archived):
            if not is_intact(tx.segment_folder / file.file_name, file.sha256):
                raise Unavailable(f"an archived file is missing or damaged: {file.file_name}")
            paths.append(duck.literal_path(tx.segment_folder / file.file_name))
    sql = f"SELECT ods_id, raw_event_json FROM {duck.PARQUET_FILES} WHERE list_contains(?, ods_id)"
    return dict(row for page in duck.pages(sql, [paths, archived]) for row in page)

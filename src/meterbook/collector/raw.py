"""Reads raw events back, from the database or from the archive."""

from collections.abc import Collection

from sqlalchemy import select

from meterbook.db.files import is_intact
from meterbook.db.schema import ods, raw_archives
from meterbook.db.transaction import Transaction
from meterbook.errors import Unavailable


def raw_events(tx: Transaction, ods_ids: Collection[int]) -> dict[int, str]:
    wanted = tx.among([ods.c.ods_id], [(ods_id,) for ods_id in ods_ids])
    found: dict[int, str] = dict(
        map(tuple, tx.rows(select(ods.c.ods_id, ods.c.raw_event_json).where(wanted)))
    )
    archived = [ods_id for ods_id, raw in found.items() if not raw]
    if not archived:
        return found
    from meterbook.db import duck

    paths = []
    for file in tx.rows(select(raw_archives)):
        if any(file.first_ods_id <= ods_id <= file.last_ods_id for ods_id in archived):
            if not is_intact(tx.segment_folder / file.file_name, file.sha256):
                raise Unavailable(f"an archived file is missing or damaged: {file.file_name}")
            paths.append(duck.literal_path(tx.segment_folder / file.file_name))
    sql = f"SELECT ods_id, raw_event_json FROM {duck.PARQUET_FILES} WHERE list_contains(?, ods_id)"
    for page in duck.pages(sql, [paths, archived]):
        found.update(page)
    return found

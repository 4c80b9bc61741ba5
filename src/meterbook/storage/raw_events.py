"""Finds raw events: those that wait for the projector, and any by id, archived ones included."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Select, func, select, tuple_

from meterbook.core.errors import Unavailable
from meterbook.storage.hints import UNPROJECTED, unindexed
from meterbook.storage.raw_batches import intact_json_of
from meterbook.storage.schema import event_keys, ods, raw_archives
from meterbook.storage.transaction import Transaction


def with_status(
    status: str, *columns: ColumnElement[Any], after_id: int = 0, org_id: str | None = None
) -> Select[*tuple[Any, ...]]:
    """The unprojected events that have one status, in the order they were stored."""
    # With an equality, PostgreSQL would walk the primary key, past every projected event.
    order = (ods.c.dwd_status, ods.c.ods_id)
    within = (tuple_(*order) > (status, after_id), ods.c.dwd_status <= status)
    return select(*columns).where(UNPROJECTED, *within, *_of_org(org_id)).order_by(*order)


def count_unprojected(tx: Transaction, org_id: str | None = None) -> Counter[str]:
    """How many events have each status."""
    counted = select(ods.c.dwd_status, func.count()).where(UNPROJECTED, *_of_org(org_id))
    return Counter(dict(map(tuple, tx.rows(counted.group_by(ods.c.dwd_status)))))


def status_of(tx: Transaction, org_id: str, event_id: str) -> str | None:
    """The `dwd_status` of some revision of an event; None if none is stored."""
    found: str | None = tx.value(
        select(func.coalesce(ods.c.dwd_status, "projected"))
        .select_from(event_keys.outerjoin(ods, ods.c.ods_id == event_keys.c.ods_id))
        .where(event_keys.c.org_id == org_id, event_keys.c.event_id == event_id)
    )
    return found


def stored_events(tx: Transaction, ods_ids: Collection[int]) -> dict[int, str]:
    """Each event's JSON in its stored form, from the database or from the archive."""
    found = intact_json_of(tx, ods_ids)
    if archived := [ods_id for ods_id in ods_ids if ods_id not in found]:
        found |= _from_archive(tx, archived)
    return found


def _of_org(org_id: str | None) -> list[ColumnElement[bool]]:
    return [] if org_id is None else [unindexed(ods.c.org_id) == org_id]


def _from_archive(tx: Transaction, archived: list[int]) -> dict[int, str]:
    from meterbook.storage.dialects import duck

    paths = []
    for file in tx.rows(select(raw_archives)):
        if any(file.first_ods_id <= ods_id <= file.last_ods_id for ods_id in archived):
            if not tx.archive.is_readable(file):
                raise Unavailable(f"an archived file is missing or damaged: {file.file_name}")
            paths.append(duck.literal_path(tx.archive.folder / file.file_name))
    sql = f"SELECT ods_id, raw_event_json FROM {duck.PARQUET_FILES} WHERE list_contains(?, ods_id)"
    return dict(row for page in duck.pages(sql, [paths, archived]) for row in page)

"""What the database knows of the copy of the log in ClickHouse."""

from typing import NamedTuple

import msgspec
from sqlalchemy import select, update

from meterbook.storage.schema import clickhouse_loads
from meterbook.storage.transaction import Transaction

# The tail that is left to the database is shorter than this, and than a hundredth of the log.
TAIL_EVENTS_MAX = 10_000

_loads = clickhouse_loads.c
_LATEST = select(clickhouse_loads).order_by(_loads.load_no.desc()).limit(1)


class Loaded(NamedTuple):
    """The table has each line up to `last_seq` once, among the loads that count."""

    table_name: str
    last_seq: int
    last_no: int
    # The earlier loads that never finished.
    void_nos: list[int]
    # How many lines each shard has.
    lines: list[int]
    moved_micros: int


NOTHING = Loaded("", 0, 0, [], [], 0)


def read_loaded(tx: Transaction) -> Loaded:
    if (last := tx.row(_LATEST.where(_loads.state == "done"))) is None:
        return NOTHING
    void = tx.values(
        select(_loads.load_no).where(_loads.state == "begun", _loads.load_no < last.load_no)
    )
    lines = msgspec.json.decode(last.lines_json)
    return Loaded(
        last.table_name, last.last_seq, last.load_no, list(void), lines, last.moved_micros
    )


def forget_loads(tx: Transaction) -> None:
    """No query reads their table any more. It is dropped when ClickHouse is next loaded."""
    tx.execute(update(clickhouse_loads).where(_loads.table_name != "").values(state="forgotten"))


def usable(tx: Transaction) -> Loaded:
    """What this snapshot may read there."""
    if tx.clickhouse is None or tx.clickhouse.is_resting:
        return NOTHING
    if tx.loaded is None:
        tx.loaded = read_loaded(tx)
    loaded: Loaded = tx.loaded
    return loaded


def loaded_through(tx: Transaction) -> int:
    return read_loaded(tx).last_seq


def is_load_due(loaded_seq: int, head_seq: int) -> bool:
    return head_seq - loaded_seq > min(TAIL_EVENTS_MAX, loaded_seq // 100)


def last_outcomes(tx: Transaction) -> tuple[int | None, int | None, str | None]:
    """When a load last succeeded; when the loader last failed, and why, if it still does."""
    done, failed = (tx.row(_LATEST.where(_loads.state == state)) for state in ("done", "failing"))
    return done and done.at_ms, failed and failed.at_ms, failed and failed.problem

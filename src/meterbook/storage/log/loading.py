"""Copies the log to ClickHouse, so that each line counts there exactly once.

Every attempt has a number of its own, which its lines carry. The database then says which attempt
counts. So a kill, a lost reply or a second loader leaves only lines that no query sees.
"""

import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import delete, select, update

from meterbook.core.errors import Conflict, LacksLines, Unavailable
from meterbook.core.measures import MONEY_MEASURES
from meterbook.storage.database import Database
from meterbook.storage.dialects import clickhouse_log
from meterbook.storage.dialects.clickhouse import ClickHouse
from meterbook.storage.log.head import read_head
from meterbook.storage.log.loads import Loaded, forget_loads, is_load_due, read_loaded
from meterbook.storage.log.reading import read_rows, segments_as_table
from meterbook.storage.log.scan import Scan
from meterbook.storage.log.sealing import SEGMENT_EVENTS, lines_of
from meterbook.storage.log.shape import Shape
from meterbook.storage.schema import LINE_NUMBERS, LINE_TEXTS, clickhouse_loads, segments
from meterbook.storage.transaction import Transaction

_FILES_PER_LOAD = 4
_EVENTS_PER_CHECK = 100_000
# A replica may take a moment to get the lines that another was sent.
_CHECKS_OF_A_LOAD = 10
_SUMMARY = (
    f"SELECT shard_no, count(*), sum({' + '.join(f'abs({name})' for name in MONEY_MEASURES)}) "
    "FROM file GROUP BY 1"
)
_loads = clickhouse_loads.c


def load_next(db: Database, now_ms: int) -> int:
    """Load some lines if that is due, and return how many events are then left to load."""
    assert db.clickhouse is not None
    drop_forgotten(db)
    with db.read() as tx:
        before, head_seq = read_loaded(tx), read_head(tx).event_seq
    if not is_load_due(before.last_seq, head_seq):
        return 0
    # While ClickHouse is down, this fails before an attempt is recorded.
    shards = len(before.lines) or clickhouse_log.count_shards(db.clickhouse)
    if before.last_no:
        check_loaded(db.clickhouse, before)
    load_no, table_name = _begin(db, now_ms)
    if not before.last_no:
        _create(db.clickhouse, table_name)
    with db.read() as tx:
        last_seq, parquet, summary = _export(tx, before.last_seq, shards, load_no)
        void = list(
            tx.values(
                select(_loads.load_no).where(_loads.state == "begun", _loads.load_no < load_no)
            )
        )
        if read_loaded(tx).last_no != before.last_no:
            return head_seq - before.last_seq  # another loader was first
    added = {shard_no: count for shard_no, count, _ in summary}
    lines = [count + added.get(n, 0) for n, count in enumerate(before.lines or [0] * shards)]
    after = Loaded(
        table_name,
        last_seq,
        load_no,
        void,
        lines,
        before.moved_micros + sum(row[2] for row in summary),
    )
    if after.moved_micros >= 2**63:
        raise Conflict("the amounts are too large for ClickHouse to add up")
    db.clickhouse.insert(clickhouse_log.table_to_fill(db.clickhouse, table_name), parquet)
    check_loaded(db.clickhouse, after, _CHECKS_OF_A_LOAD)
    with db.write_alone() as tx:
        if read_loaded(tx).last_no == before.last_no:
            done = {"state": "done", "last_seq": last_seq, "moved_micros": after.moved_micros}
            tx.execute(
                update(clickhouse_loads)
                .where(_loads.load_no == load_no, _loads.state == "begun")
                .values(**done, lines_json=msgspec.json.encode(lines).decode())
            )
    return max(0, head_seq - last_seq)


def check_loaded(clickhouse: ClickHouse, loaded: Loaded, tries: int = 1) -> None:
    for _ in range(tries - 1):
        with suppress(LacksLines):
            return clickhouse_log.check_whole(clickhouse, loaded)
        time.sleep(0.5)
    return clickhouse_log.check_whole(clickhouse, loaded)


def check_against_log(db: Database, tx: Transaction) -> Iterator[str]:
    """Compare every column of every line. `tx` must not itself read from ClickHouse."""
    assert db.clickhouse is not None
    loaded, shape = read_loaded(tx), Shape([*LINE_NUMBERS, *LINE_TEXTS])
    for after_seq in range(0, loaded.last_seq, _EVENTS_PER_CHECK):
        scan = Scan(after_seq, min(loaded.last_seq, after_seq + _EVENTS_PER_CHECK))
        try:
            copies = clickhouse_log.read_lines(db.clickhouse, loaded, scan, shape)
            digest = sum(hash(tuple(line)) for line in copies)
        except LacksLines:
            yield "clickhouse: it lacks lines; run: meterbook rebuild"
            return
        except Unavailable as error:
            yield f"clickhouse: {error}"
            return
        if digest != sum(hash(tuple(line)) for line in read_rows(tx, scan, shape)):
            yield (
                f"clickhouse: it differs from the log after event {after_seq}; run: meterbook "
                "rebuild"
            )


def start_afresh(db: Database) -> None:
    """Forget what was loaded, and drop its table. The next load begins a new one."""
    with db.write_alone() as tx:
        forget_loads(tx)
    drop_forgotten(db)


def drop_forgotten(db: Database) -> None:
    assert db.clickhouse is not None
    is_forgotten = _loads.state == "forgotten"
    with db.read() as tx:
        names = tx.values(select(_loads.table_name).where(is_forgotten).distinct())
    for name in names:
        for statement in clickhouse_log.statements_to_drop(db.clickhouse, name):
            db.clickhouse.execute(statement)
        with db.write_alone() as tx:
            tx.execute(delete(clickhouse_loads).where(is_forgotten, _loads.table_name == name))


def note_problem(db: Database, problem: str | None, now_ms: int) -> None:
    """For diagnostics, on every node."""
    with db.read() as tx:
        if tx.value(select(_loads.problem).where(_loads.state == "failing")) == problem:
            return
    with db.write_alone() as tx:
        tx.execute(delete(clickhouse_loads).where(_loads.state == "failing"))
        if problem:
            tx.insert_once(
                clickhouse_loads,
                load_no=tx.next_ids(clickhouse_loads, 1)[0],
                state="failing",
                problem=problem,
                at_ms=now_ms,
            )


def _begin(db: Database, now_ms: int) -> tuple[int, str]:
    with db.write_alone() as tx:
        in_use = _loads.state.in_(["begun", "done"])
        name = tx.value(select(_loads.table_name).where(in_use).limit(1))
        name, (load_no,) = name or f"log_{secrets.token_hex(6)}", tx.next_ids(clickhouse_loads, 1)
        tx.insert_once(
            clickhouse_loads, load_no=load_no, table_name=name, state="begun", at_ms=now_ms
        )
    return load_no, name


def _create(clickhouse: ClickHouse, name: str) -> None:
    # A user who may use one database may well be unable to make it.
    if not clickhouse_log.has_database(clickhouse):
        clickhouse.execute(clickhouse_log.statement_for_database(clickhouse))
    for statement in clickhouse_log.statements_to_create(clickhouse, name):
        clickhouse.execute(statement)


def _export(
    tx: Transaction, after_seq: int, shards: int, load_no: int
) -> tuple[int, bytes, list[Any]]:
    """The next lines, from their segments or else from the database."""
    from meterbook.storage.dialects import duck

    later = select(segments).where(segments.c.last_seq > after_seq).order_by(segments.c.first_seq)
    found = tx.rows(later.limit(_FILES_PER_LOAD))
    tables: dict[str, Any] = {}
    parameters: list[object] = []
    if files := list(takewhile(tx.archive.is_readable, found)):
        last_seq = files[-1].last_seq
        source, parameters = segments_as_table(tx, [file.file_name for file in files])
    else:
        last_seq = (
            found[0].last_seq if found else min(read_head(tx).event_seq, after_seq + SEGMENT_EVENTS)
        )
        source, tables = lines_of(tx, after_seq + 1, last_seq)
        unused = [f"0::BIGINT AS {name}" for name in read_head(tx).unused_measures()]
        source = f"SELECT {', '.join(['*', *unused])} FROM ({source})"
    added = ", ".join(f"({sql})::BIGINT AS {name}" for name, sql in clickhouse_log.ADDED.items())
    added = added.format(shards=shards, load_no=load_no)
    sql = f"SELECT *, {added} FROM ({source}) WHERE event_seq > {after_seq:d}"
    with tempfile.TemporaryDirectory(prefix="meterbook-") as folder:
        summary = duck.export(
            path := Path(folder) / "load.parquet", sql, parameters, tables, _SUMMARY
        )
        return last_seq, path.read_bytes(), summary

"""Checks each rollup against a fresh fold of the log, and the answers against the ledger."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import structs
from sqlalchemy import func, select

from meterbook.core.calendar import Calendar
from meterbook.core.scope import SERVICE
from meterbook.core.times import LAST_MS, MINUTE_MS
from meterbook.ops.verify.log import slots_in_log
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW, ROLLUPS
from meterbook.reports.rollups.rollup import GRAINS, KEY_SIZE, Rollup
from meterbook.reports.rollups.runner import read_checkpoint
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import RangeSelection, make_query
from meterbook.storage.execution_rows import HAS_LABELS, IS_CURRENT, NET_MICROS
from meterbook.storage.installation import read_installation
from meterbook.storage.log.head import read_head
from meterbook.storage.log.lines import Grid, pages_of_lines
from meterbook.storage.log.scan import Basis, Scan
from meterbook.storage.orgs import all_org_ids, is_of
from meterbook.storage.schema import book_rows, label_sets
from meterbook.storage.transaction import Row, Transaction


def rollups_equal_log(tx: Transaction) -> Iterator[str]:
    calendar, head_seq = read_installation(tx).calendar, read_head(tx).event_seq
    bases: tuple[Basis, ...] = ("occurred", "booked")
    minutes = {slot for basis in bases for slot in slots_in_log(tx, head_seq, basis, MINUTE_MS)}
    days = {(org_id, calendar.bucket("day", ms)) for org_id, ms in minutes}
    checkpoints = {rollup.name: read_checkpoint(tx, rollup) for rollup in ROLLUPS}
    live_rows = {}
    for rollup in ROLLUPS:
        checkpoint, stored = checkpoints[rollup.name], rollup.table.c
        if checkpoint.seq > head_seq:
            yield f"rollup {rollup.name}: its checkpoint is past the head of the log"
        live = stored.generation == checkpoint.generation
        places = tx.rows(
            select(stored.org_id, stored.grouping_no, stored.bucket_ms).where(live).distinct()
        )
        days |= {(row.org_id, calendar.bucket("day", row.bucket_ms)) for row in places}
        groupings = stored.grouping_no.in_({row.grouping_no for row in places})
        grains = stored.grain.in_(GRAINS.values())
        live_rows[rollup.name] = select(rollup.table).where(live, groupings, grains)
    for org_id, day in sorted(days):
        folded = _folded(tx, checkpoints, calendar, Scan(0, 0, [org_id], [day]))
        for rollup in ROLLUPS:
            stored = rollup.table.c
            of_day = (stored.org_id == org_id, stored.bucket_ms.between(day[0], day[1] - 1))
            rows = tx.rows(live_rows[rollup.name].where(*of_day))
            if {row[:KEY_SIZE]: tuple(row) for row in rows} != folded[rollup.name]:
                date = calendar.local(day[0]).date()
                yield f"rollup {rollup.name}: for {org_id} on {date}, it differs from the log"


def _folded(
    tx: Transaction, checkpoints: Mapping[str, Any], calendar: Calendar, day: Scan
) -> dict[str, dict[Row, Row]]:
    """Each rollup's rows for a day. Rollups at the same checkpoint share one reading of the log."""
    readers: dict[tuple[int, Basis], list[Rollup]] = {}
    for rollup in ROLLUPS:
        for basis in {grouping.basis for grouping in rollup.groupings}:
            readers.setdefault((checkpoints[rollup.name].seq, basis), []).append(rollup)
    folded: dict[str, dict[Row, Row]] = {rollup.name: {} for rollup in ROLLUPS}
    for (seq, basis), rollups in readers.items():
        for lines in pages_of_lines(tx, day._replace(through_seq=seq, basis=basis)):
            for rollup in rollups:
                rows, generation = folded[rollup.name], checkpoints[rollup.name].generation
                grid = Grid(calendar, checkpoints[rollup.name].hours_from_ms)
                for row in rollup.fold(lines, grid, generation, basis):
                    earlier = rows.pop(row[:KEY_SIZE], None)
                    if merged := rollup.merge(row, earlier) if earlier else row:
                        rows[row[:KEY_SIZE]] = merged
    return folded


def overview_equals_ledger_and_requests(tx: Transaction) -> Iterator[str]:
    for org_id in all_org_ids(tx):
        account, row = label_sets.c.account, book_rows.c
        by_account = select(account).outerjoin_from(book_rows, label_sets, HAS_LABELS)
        by_account = by_account.where(is_of(row.org_no, [org_id])).group_by(account)
        spend = by_account.add_columns(func.sum(row.amount_micros))
        others = {
            "the ledger": spend.where(row.entry_no != 0, row.fact_id != 0),
            "the request list": by_account.add_columns(func.sum(NET_MICROS)).where(IS_CURRENT),
        }
        amounts = {name: Counter(dict(map(tuple, tx.rows(s)))) for name, s in others.items()}
        for basis in ("occurred", "booked"):
            query = make_query(tx, SERVICE, RangeSelection(org_id=org_id), 0, basis)
            query = structs.replace(query, start_ms=0, end_ms=LAST_MS)
            table = aggregate(tx, query, MONEY_OVERVIEW, None, ["account"])
            answered = Counter({key[1]: sums.amount_micros for key, sums in table.sums.items()})
            for name, expected in amounts.items():
                if answered != expected:
                    yield f"overview: for {org_id} by {basis} time, it differs from {name}"

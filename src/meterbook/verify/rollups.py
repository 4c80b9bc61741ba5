"""Checks each rollup against a fresh fold of the log, and the answers against the ledger."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import structs
from sqlalchemy import func, select

from meterbook.access.scope import SERVICE
from meterbook.db.schema import facts, ledger, log, orgs
from meterbook.db.transaction import Row, Transaction
from meterbook.installation import read_installation
from meterbook.log.head import read_head
from meterbook.rollups.fold import columns_read, fold
from meterbook.rollups.kinds import MONEY_OVERVIEW, ROLLUPS, Rollup
from meterbook.rollups.runner import read_checkpoint
from meterbook.stats.planner import aggregate
from meterbook.stats.query import RangeSelection, make_query
from meterbook.times import LAST_MS
from meterbook.verify.facts import NET_MICROS


def rollups_equal_log(tx: Transaction) -> Iterator[str]:
    calendar, head_seq = read_installation(tx).calendar, read_head(tx).event_seq
    for rollup in ROLLUPS:
        checkpoint = read_checkpoint(tx, rollup)
        if checkpoint.seq > head_seq:
            yield f"rollup {rollup.name}: its checkpoint is past the head of the log"
        gaps: Counter[tuple[str, int]] = Counter()
        columns = [log.c[name] for name in columns_read(rollup)]
        for lines in tx.pages(select(*columns).where(log.c.event_seq <= checkpoint.seq), 20_000):
            _weigh(gaps, rollup, fold(rollup, lines, calendar, checkpoint.generation), 1)
        stored = select(rollup.table).where(rollup.table.c.generation == checkpoint.generation)
        for rows in tx.pages(stored):
            _weigh(gaps, rollup, rows, -1)
        wrong = {(org_id, calendar.local(ms).date()) for (org_id, ms), gap in gaps.items() if gap}
        for org_id, day in sorted(wrong):
            yield f"rollup {rollup.name}: for {org_id} on {day}, it differs from the log"


def _weigh(gaps: Counter[tuple[str, int]], rollup: Rollup, rows: Iterable[Row], sign: int) -> None:
    """As for the log: sums weighted by a hash of their key cancel only if every row agrees."""
    sums_at = -len(rollup.measures)
    for row in rows:
        key = hash(row[:sums_at])
        weighed = sum(hash((key, n)) * amount for n, amount in enumerate(row[sums_at:]) if amount)
        gaps[row[1], row[4]] += sign * weighed


def overview_equals_ledger_and_requests(tx: Transaction) -> Iterator[str]:
    for org_id in tx.values(select(orgs)):
        booked = select(ledger.c.account_id, func.sum(ledger.c.spend_delta_micros))
        listed = select(facts.c.account, func.sum(NET_MICROS))
        others = {
            "the ledger": booked.where(ledger.c.org_id == org_id).group_by(ledger.c.account_id),
            "the request list": listed.where(facts.c.org_id == org_id).group_by(facts.c.account),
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

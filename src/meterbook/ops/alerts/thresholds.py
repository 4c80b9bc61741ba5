"""Follows the books, and finds each budget's thresholds as they are reached."""

from collections.abc import Iterator
from dataclasses import dataclass

from meterbook.books.admin.budgets import budgets_by_org
from meterbook.core.budgets.budget import Pool
from meterbook.core.budgets.policy import Position
from meterbook.core.times import DAY_MS, HOUR_MS
from meterbook.ops.alerts.history import Finding, store_findings
from meterbook.ops.proxies.policy import version_of
from meterbook.reports.budgets.spend import OrgBudgets, Spend, load_org_budgets, position_of
from meterbook.storage.database import Database
from meterbook.storage.ledger import last_top_up
from meterbook.storage.transaction import Transaction


@dataclass
class _Followed:
    budgets: OrgBudgets
    spend: Spend
    position: Position


class Thresholds:
    def __init__(self, db: Database) -> None:
        self._db, self._basis = db, ("", 0)
        self._orgs: dict[str, _Followed] = {}

    def check(self, now_ms: int) -> None:
        with self._db.read() as tx:
            # Everything is read anew when a budget changes, and once an hour to drop old periods.
            basis, position = (version_of(tx, None), now_ms // HOUR_MS), position_of(tx)
            is_new, self._basis = basis != self._basis, ("", 0)  # so that a failure starts afresh
            if is_new:
                self._orgs = {}
                for org_id, budgets in budgets_by_org(tx, None).items():
                    of_org = load_org_budgets(tx, org_id, budgets)
                    self._orgs[org_id] = _Followed(
                        of_org,
                        of_org.whole(tx, [now_ms, now_ms - HOUR_MS, now_ms + DAY_MS]),
                        position,
                    )
            found = {}
            for org_id, followed in self._orgs.items():
                changed = followed.spend if is_new else self._advance(tx, followed, position)
                # A call that ends just after its period is still alerted for.
                pools = (pool for pool in changed.pools.values() if pool.end_ms > now_ms - HOUR_MS)
                found[org_id] = [
                    f
                    for pool in pools
                    for f in _reached(tx, org_id, pool, followed.spend.micros[pool.id])
                ]
        for org_id, findings in found.items():
            store_findings(self._db, org_id, findings, now_ms)
        self._basis = basis

    def _advance(self, tx: Transaction, followed: _Followed, position: Position) -> Spend:
        changed = (
            Spend()
            if followed.position == position
            else followed.budgets.since(tx, followed.position)
        )
        for name, pool in changed.pools.items():
            followed.spend.add([pool], changed.micros[name])
        followed.position = position
        return changed


def _reached(tx: Transaction, org_id: str, pool: Pool, spent: int) -> Iterator[Finding]:
    """A balance has one threshold, which comes again after each top-up."""
    budget, since = pool.budget, pool.start_ms
    reached = sorted(
        {
            each
            for each in budget.thresholds
            if spent > 0 and spent * 100 >= pool.limit_micros * each
        }
    )
    if budget.period == "balance":
        reached = [100] if spent >= 0 and budget.thresholds else []
        since = last_top_up(tx, org_id, pool.value or "") if reached else 0
    for threshold in reached:
        data = {
            "budget_id": pool.budget_id,
            "value": pool.value,
            "threshold": threshold,
            "limit_micros": pool.limit_micros,
            "spent_micros": spent,
        } | ({"period": "balance"} if budget.period == "balance" else {})
        occasion = (pool.budget_id, budget.period, pool.value, since, threshold)
        yield Finding("budget.threshold", occasion, data, budget.channels)

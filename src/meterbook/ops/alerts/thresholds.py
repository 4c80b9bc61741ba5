"""Follows the books, and finds each budget's thresholds as they are reached."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from meterbook.books.admin.budgets import budgets_by_org
from meterbook.books.owners.directory import names_for
from meterbook.books.owners.keys import owners_of
from meterbook.core.budgets.budget import Pool
from meterbook.core.budgets.policy import Position
from meterbook.core.dimensions import TEAM
from meterbook.core.times import DAY_MS, HOUR_MS
from meterbook.ops.alerts.history import Finding, store_findings, stored_alerts
from meterbook.ops.alerts.messages import Data
from meterbook.ops.proxies.policy import version_of
from meterbook.reports.budgets.spend import OrgBudgets, Spend, load_org_budgets, position_of
from meterbook.storage.database import Database
from meterbook.storage.erasures import ANONYMOUS
from meterbook.storage.ledger import last_top_up
from meterbook.storage.transaction import Transaction

# The threshold of a balance that is low, and not yet used up.
_LOW = 0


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
                found[org_id] = list(_findings(tx, org_id, pools, followed.spend, now_ms))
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


def _findings(
    tx: Transaction, org_id: str, pools: Iterable[Pool], spend: Spend, now_ms: int
) -> Iterator[Finding]:
    """Those that are new. A threshold comes again when its limit is changed."""
    reached = {
        (pool.budget_id, pool.budget.period, pool.value, since, threshold): (pool, threshold)
        for pool in pools
        if not _is_of_erased(pool)
        for since, threshold in _reached(tx, org_id, pool, spend.micros[pool.id])
    }
    of_limit = {first: (*first, _level(*each)) for first, each in reached.items()}
    stored = stored_alerts(tx, org_id, "budget.threshold", [*reached, *of_limit.values()])
    for first, (pool, threshold) in reached.items():
        # An alert that an earlier version stored has its limit in its data, and not in its id.
        is_sent = first in stored and stored[first].data["limit_micros"] == pool.limit_micros
        if is_sent or of_limit[first] in stored:
            continue
        data = {
            "budget_id": pool.budget_id,
            "value": pool.value,
            "threshold": threshold,
            "limit_micros": pool.limit_micros,
            "spent_micros": spend.micros[pool.id],
            **party_of(tx, org_id, pool, now_ms),
        } | ({"period": "balance"} if pool.budget.period == "balance" else {})
        if threshold == _LOW:
            data |= {
                "warn_below_micros": _level(pool, _LOW),
                "balance_micros": -spend.micros[pool.id],
            }
        yield Finding("budget.threshold", of_limit[first], data, pool.budget.channels)


def _is_of_erased(pool: Pool) -> bool:
    """Under its anonymous name it would seem new, and every threshold would come again."""
    narrowed = ([pool.value or ""], *filter(None, pool.budget.where.values()))
    return any(all(map(ANONYMOUS.match, own)) for own in narrowed)


def _level(pool: Pool, threshold: int) -> int | None:
    return pool.budget.warn_below_micros if threshold == _LOW else pool.limit_micros


def _reached(tx: Transaction, org_id: str, pool: Pool, spent: int) -> Iterator[tuple[int, int]]:
    """Each threshold, after what it counts from. A balance counts from its last top-up."""
    if pool.budget.period == "balance":
        if spent >= 0 and pool.budget.thresholds:
            yield last_top_up(tx, org_id, pool.value or ""), 100
        elif (low := pool.budget.warn_below_micros) and -spent < low:
            yield last_top_up(tx, org_id, pool.value or ""), _LOW
        return
    for threshold in sorted(set(pool.budget.thresholds)):
        if spent > 0 and spent * 100 >= pool.limit_micros * threshold:
            yield pool.start_ms, threshold


_NAMED_MAX = 3


def party_of(tx: Transaction, org_id: str, pool: Pool, now_ms: int) -> Data:
    """Its `name`, and `account_id` if it is one person. What the pool's value says is left out."""
    kind, ids = _narrowest(tx, org_id, pool, now_ms)
    known = names_for(tx, org_id, [kind], [(each,) for each in ids[:_NAMED_MAX]]).get(kind, {})
    name = ", ".join(known.get(each, each) for each in ids[:_NAMED_MAX])
    if len(ids) > _NAMED_MAX:
        name += f" and {len(ids) - _NAMED_MAX:,} more"
    found = {"name": name, "account_id": ids[0] if kind == "account" and len(ids) == 1 else ""}
    return {field: text for field, text in found.items() if text not in ("", pool.value)}


def _narrowest(tx: Transaction, org_id: str, pool: Pool, now_ms: int) -> tuple[str, list[str]]:
    where = dict(pool.budget.where)
    if each := pool.budget.divided_by:
        where[each] = [pool.value or ""]
    if each == "key" or ("key" in where and "account" not in where):
        where["account"] = list(owners_of(tx, org_id, where["key"], now_ms).values())
    for kind in ("account", TEAM, "key"):
        if ids := sorted(set(where.get(kind, ())) - {""}):
            return kind, ids
    return "", []

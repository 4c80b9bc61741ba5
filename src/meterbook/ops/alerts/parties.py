"""Whom a budget's alert is about."""

from meterbook.books.owners.directory import names_for
from meterbook.books.owners.keys import owners_of
from meterbook.core.budgets.budget import Pool
from meterbook.core.dimensions import TEAM
from meterbook.ops.alerts.messages import Data
from meterbook.storage.transaction import Transaction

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

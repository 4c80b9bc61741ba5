"""The spent budgets that stop one person's calls, also those whose figures they may not see."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from meterbook.books.admin.budgets import budgets_by_org
from meterbook.books.owners.keys import keys_of, owner_of
from meterbook.books.owners.teams import read_teams
from meterbook.core.budgets.budget import Budget, period_at, pool_of
from meterbook.core.dimensions import TEAM
from meterbook.core.scope import READERS, Scope
from meterbook.reports.budgets.spend import load_org_budgets
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.issued_keys import keys_with_ids
from meterbook.storage.transaction import Transaction

Whose = Literal["balance", "key", "account", "team", "org"]
# For each dimension that names a party, the caller's values.
Own = dict[str, set[str]]


class Refusal(Struct):
    """It tells what the proxy's 402 tells too. With no `until`, only an admin can end it."""

    whose: Whose
    stops_all: bool
    until: datetime | None


def refusals(db: Database, scope: Scope, now_ms: int) -> list[Refusal]:
    """Those that stop all calls come first, and among them the one that lasts longest."""
    scope.require(*READERS, "user")
    if scope.role != "user" and not scope.team:
        return []
    org_id = scope.org(None)
    with db.read() as tx:
        own, calendar = _own(tx, scope, now_ms), read_installation(tx).calendar
        stored = budgets_by_org(tx, org_id).get(org_id, {})
        budgets = {name: budget for name, budget in stored.items() if _covers(budget, own)}
        of_org = load_org_budgets(tx, org_id, budgets)
        spend, held = of_org.whole(tx, [now_ms]), of_org.held(tx, now_ms)
    found = []
    for name, budget in budgets.items():
        each, within = budget.divided_by, period_at(budget.period, calendar, now_ms)
        values = {p.value for p in (spend.pools | held.pools).values() if p.budget_id == name}
        if each is None or each in own:
            values = (
                {*own[each].intersection(budget.where.get(each, own[each]))} if each else {None}
            )
        spent = [
            pool
            for pool in (pool_of(name, budget, value, within) for value in values)
            if spend.micros.get(pool.id, 0) + held.micros.get(pool.id, 0) >= pool.limit_micros
        ]
        if spent:
            stops_all = (each is None or own.get(each) == {pool.value for pool in spent}) and all(
                "api" in wanted if n == "plan" else n in own and own[n] <= set(wanted)
                for n, wanted in budget.where.items()
            )
            until = calendar.local(within[1]) if within[0] else None
            found.append((not stops_all, -within[1], Refusal(_whose(budget), stops_all, until)))
    return [each[2] for each in sorted(found, key=lambda each: each[:2])]


def _own(tx: Transaction, scope: Scope, now_ms: int) -> Own:
    if scope.team:
        return {"account": set(), "key": set(), TEAM: {scope.team}}
    account = scope.account_id or owner_of(tx, scope.org_id, scope.key, now_ms) or ""
    keys = {scope.key} if scope.key else keys_of(tx, scope.org_id, [account], now_ms)
    keys -= {row.key_id for row in keys_with_ids(tx, scope.org_id, keys) if row.revoked_ms}
    team = read_teams(tx, scope.org_id).at(account, now_ms)
    return {"account": {account}, "key": keys, TEAM: {team}}


def _covers(budget: Budget, own: Own) -> bool:
    """A limit for each project of the org may be spent by a project that is not the caller's."""
    parties = [name for name in budget.where if name in own]
    return (
        budget.action == "block"
        and all(own[name].intersection(budget.where[name]) for name in parties)
        and (bool(parties) or budget.divided_by in (None, *own))
    )


def _whose(budget: Budget) -> Whose:
    if budget.period == "balance":
        return "balance"
    parties: tuple[Whose, ...] = ("key", "account", "team")
    return next((name for name in parties if name in (*budget.where, budget.each)), "org")

"""Where each budget stands: spent, left, its reset, and when it will run out at this pace."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from meterbook.books.admin.budgets import CAP_PREFIX, read_budgets
from meterbook.books.owners.keys import keys_of, owner_of
from meterbook.books.owners.teams import read_teams
from meterbook.core.budgets.budget import Budget, Period, Pool, period_at, pool_of
from meterbook.core.calendar import LAST_BUCKET_MS
from meterbook.core.dimensions import HIDDEN_FROM_USERS, TEAM
from meterbook.core.paging import Page, Paging
from meterbook.core.provider_ids import sees_provider_ids, without_ids
from meterbook.core.scope import READERS, Scope
from meterbook.core.times import DAY_MS, HOUR_MS, LAST_MS
from meterbook.reports.budgets.spend import load_org_budgets
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.issued_keys import keys_sharing, keys_with_ids
from meterbook.storage.transaction import Transaction

_PACE_MS = 7 * DAY_MS


class BudgetItem(Struct):
    """One for each value of a budget with `each`. A balance has no limit and no spend.

    Values that differ only in what the caller may not see are shown alike.
    `held_micros` is for calls whose cost is not known yet. It is not spent, and not left.
    `runs_out_at` is null if, at the pace of the last 7 days, the limit lasts until the reset.
    `budget` is the definition. It is on a budget's first item only, and never shown to a user.
    `problem` is set if the stored budget cannot be read. Its limit then counts as zero.
    """

    id: str
    value: str | None
    period: Period
    action: Literal["block", "alert"]
    limit_micros: int | None
    spent_micros: int | None
    held_micros: int
    left_micros: int
    resets_at: datetime | None
    runs_out_at: datetime | None
    each: str | None
    where: dict[str, list[str]]
    budget: Budget | None
    problem: str | None


def list_budgets(
    db: Database, scope: Scope, org_id: str | None, paging: Paging, now_ms: int
) -> Page[BudgetItem]:
    """By id and value. A user or a team's viewer gets those that count nobody else's spend."""
    scope.require(*READERS, "user")
    org_id, after = scope.org(org_id), paging.after(tuple[str, str, int])
    with db.read() as tx:
        stored = {each.id: each for each in read_budgets(tx, org_id)}
        budgets = {name: each.budget for name, each in stored.items()}
        calendar, of_org = read_installation(tx).calendar, load_org_budgets(tx, org_id, budgets)
        own, shared = _own_values(tx, scope, now_ms)
        spend, held = of_org.whole(tx, [now_ms]), of_org.held(tx, now_ms)
        recent = of_org.whole(tx, [now_ms], only=(now_ms - _PACE_MS, now_ms + 1)).micros
    values: dict[str, set[str | None]] = {name: set() for name in budgets}
    for pool in (*spend.pools.values(), *held.pools.values()):
        values[pool.budget_id].add(pool.value)
    pools = []
    # A key's earlier owner made some of its calls, so not even a user is shown the ids here.
    hides_ids = own is not None or not sees_provider_ids(scope)

    def shown_as(name: str | None, value: str) -> str:
        if scope.role == "user" and name in HIDDEN_FROM_USERS:
            return ""
        return without_ids(value) if name == "endpoint" and hides_ids else value

    for name, budget in budgets.items():
        within = period_at(budget.period, calendar, now_ms)
        shown = _values_shown(budget, values[name], own, shared.get(name, set()))
        alike = Counter[str | None]()
        for n, value in enumerate(shown):
            pool = pool_of(name, budget, value, within)
            pool = pool._replace(value=value and shown_as(budget.each, value))
            alike[pool.value] += 1
            pools.append((pool, alike[pool.value], own is None and not n))

    def key_of(each: tuple[Pool, int, bool]) -> tuple[str, str, int]:
        return each[0].budget_id, each[0].value or "", each[1]

    later = sorted((each for each in pools if not after or key_of(each) > after), key=key_of)
    page, cursor = paging.take(later[: paging.limit + 1], key_of)
    items = []
    for pool, _, has_definition in page:
        budget, spent = pool.budget, spend.micros.get(pool.id, 0)
        budget = _without_ids(budget) if hides_ids else budget
        on_hold = held.micros.get(pool.id, 0)
        left, is_balance = pool.limit_micros - spent - on_hold, budget.period == "balance"
        out_ms = _runs_out_ms(pool, left, spent, recent.get(pool.id, 0), now_ms)
        items.append(
            BudgetItem(
                pool.budget_id,
                pool.value,
                budget.period,
                budget.action,
                None if is_balance else pool.limit_micros,
                None if is_balance else spent,
                on_hold,
                left if is_balance else max(0, left),
                calendar.local(pool.end_ms) if pool.start_ms else None,
                calendar.local(out_ms) if out_ms < min(pool.end_ms, LAST_BUCKET_MS) else None,
                budget.divided_by,
                budget.where if own is None else _own_filters(scope, budget, own),
                budget if has_definition else None,
                stored[pool.budget_id].problem,
            )
        )
    return Page(items, cursor)


def _own_filters(scope: Scope, budget: Budget, own: dict[str, set[str]]) -> dict[str, list[str]]:
    """A user's budgets are all their own. A team's viewer is told which of its parties one has."""
    shown = {
        name: [value for value in values if name not in own or (scope.team and value in own[name])]
        for name, values in budget.where.items()
        if name not in HIDDEN_FROM_USERS
    }
    return {name: values for name, values in shown.items() if values}


def _without_ids(budget: Budget) -> Budget:
    if endpoints := budget.where.get("endpoint"):
        shown = list(dict.fromkeys(map(without_ids, endpoints)))
        budget = replace(budget, where=budget.where | {"endpoint": shown})
    if budget.each == "endpoint":
        budget = replace(budget, overrides={without_ids(v): n for v, n in budget.overrides.items()})
    return budget


def _runs_out_ms(pool: Pool, left: int, spent: int, recent: int, now_ms: int) -> int:
    """Where this period alone has gone faster than the last 7 days, its own pace is taken."""
    if left <= 0:
        return now_ms
    paces = [
        (recent, _PACE_MS),
        *[(spent, max(HOUR_MS, now_ms - pool.start_ms))] * bool(pool.start_ms),
    ]
    return min(
        (now_ms + left * ms // micros for micros, ms in paces if micros > 0), default=LAST_MS
    )


def _own_values(
    tx: Transaction, scope: Scope, now_ms: int
) -> tuple[dict[str, set[str]] | None, dict[str, set[str]]]:
    """By dimension, the values that are wholly the caller's, or None if they may see all.

    Then, by the id of each cap that one of their keys is under, all the keys that share it.
    """
    if scope.role != "user" and not scope.team:
        return None, {}
    if scope.key:
        accounts, owner = set(), owner_of(tx, scope.org_id, scope.key, now_ms)
        keys = {scope.key} if scope.account_id in ("", owner) else set()
    else:
        accounts = {scope.account_id}
        if scope.team:
            accounts = read_teams(tx, scope.org_id).members(scope.team, now_ms)
        keys = keys_of(tx, scope.org_id, accounts, now_ms)
    issued = keys_with_ids(tx, scope.org_id, keys)
    capped = {row.given_id or row.key_id for row in issued if not row.revoked_ms}
    shared = {CAP_PREFIX + key_id: {key_id} for key_id in capped}
    for row in keys_sharing(tx, *capped):
        shared[CAP_PREFIX + row.given_id].add(row.key_id)
    keys -= {row.key_id for row in issued if row.revoked_ms}
    return {"account": accounts, "key": keys, TEAM: {scope.team} - {""}}, shared


def _values_shown(
    budget: Budget, used: set[str | None], own: dict[str, set[str]] | None, sharing: set[str]
) -> Sequence[str | None]:
    each = budget.divided_by or ""
    listed = (
        sorted({*(v or "" for v in used), *budget.overrides, *budget.where.get(each, ())})
        if each
        else []
    )
    if own is None:
        return listed or [None]
    theirs = own | {"key": own["key"] | sharing}
    if by := {n for n, values in budget.where.items() if set(values) <= theirs.get(n, set())}:
        if each not in theirs:
            return listed or [None]
        # An override can name anyone, and a key may have been used by other accounts.
        spent = used if by != {"key"} or each == "key" else set()
        shown = [value for value in listed if value in theirs[each] or value in spent]
        return shown if shown or used else [None]
    # With no filter on other people, a default for each is the caller's even before any spend.
    unused = own.get(each, ()) if budget.where.keys().isdisjoint(own) else ()
    return sorted({*listed, *unused} & own.get(each, set()))

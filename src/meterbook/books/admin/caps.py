"""A key's cap, and how the keys that people make for themselves share one with a given key."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace
from sqlalchemy import update

from meterbook.books.admin.budgets import CAP_PREFIX, delete_budget, read_budgets, store_budget
from meterbook.books.owners.keys import keys_of
from meterbook.core.budgets.budget import Budget
from meterbook.core.scope import Scope
from meterbook.storage.issued_keys import (
    is_live,
    keys_sharing,
    keys_with_ids,
    limits_of,
    terms_as_json,
)
from meterbook.storage.schema import issued_keys
from meterbook.storage.transaction import Transaction

_keys = issued_keys.c


def caps_of(tx: Transaction, org_id: str, rows: Sequence[Any]) -> dict[str, int]:
    """For each key that has one, the lower of its own cap and the one that it shares."""
    own = _own_caps(tx, org_id, {id_ for row in rows for id_ in (row.key_id, row.given_id)})
    found = ((r.key_id, [own[i] for i in (r.key_id, r.given_id) if i in own]) for r in rows)
    return {key_id: min(caps) for key_id, caps in found if caps}


def set_cap(tx: Transaction, scope: Scope, org_id: str, key_id: str, micros: int | None) -> None:
    """A cap that is there keeps its thresholds and channels."""
    budget_id = CAP_PREFIX + key_id
    if micros is None:
        delete_budget(tx, scope, org_id, budget_id)
        return
    cap = Budget(period="month", action="block", limit_micros=micros, where={"key": [key_id]})
    for old in read_budgets(tx, org_id, [budget_id]):
        kept = old.budget
        cap = replace(
            cap, thresholds=kept.thresholds, channels=kept.channels, unpriced=kept.unpriced
        )
    store_budget(tx, scope, org_id, budget_id, cap)


def given_key(tx: Transaction, org_id: str, owned: Sequence[Any], now_ms: int) -> Any:
    """Of a person's keys, the one whose cap and terms a key of their own making gets, or None."""
    given = [row for row in owned if not row.is_self_made]
    caps = caps_of(tx, org_id, given)

    def rank(row: Any) -> tuple[bool, bool, int, bool]:
        live, capped = is_live(row, now_ms), row.key_id in caps
        return live, live and capped, row.created_ms, capped

    return max(given, key=rank, default=None)


def share(tx: Transaction, scope: Scope, given: Any, rows: Sequence[Any]) -> None:
    """From now on these keys have the cap and the terms of the given one."""
    if rows:
        of_rows = tx.one_of(_keys.key_id, [row.key_id for row in rows])
        tx.execute(update(issued_keys).where(of_rows).values(given_id=given.key_id))
        _recount(tx, scope, rows, given.key_id)


def adopt_self_made(tx: Transaction, scope: Scope, given: Any, owner: str, now_ms: int) -> None:
    """A person's own keys that share no key in force come under one that they have been given."""
    if not is_live(given, now_ms):
        return
    owned = keys_with_ids(tx, given.org_id, keys_of(tx, given.org_id, [owner], now_ms))
    live = {row.key_id: row for row in owned if is_live(row, now_ms)}
    share(tx, scope, given, [r for r in live.values() if r.is_self_made and r.given_id not in live])


def hand_over(tx: Transaction, scope: Scope, row: Any, owner: str, now_ms: int) -> None:
    """Part a key that changes hands from its last owner's others. Each side keeps its limits."""
    if row.is_self_made:
        _stand_alone(tx, scope, row)
    elif sharing := keys_sharing(tx, row.key_id):
        heir, *others = sorted(sharing, key=lambda each: not is_live(each, now_ms))
        _stand_alone(tx, scope, heir)
        share(tx, scope, heir, others)
    adopt_self_made(tx, scope, row, owner, now_ms)


def _stand_alone(tx: Transaction, scope: Scope, row: Any) -> None:
    limits, cap = limits_of(tx, [row])[row.key_id], caps_of(tx, row.org_id, [row]).get(row.key_id)
    alone = update(issued_keys).where(_keys.key_id == row.key_id)
    alone = alone.values(given_id="", is_self_made=0, expires_ms=limits.expires_ms or 0)
    tx.execute(alone.values(terms_json=terms_as_json(limits.terms)))
    set_cap(tx, scope, row.org_id, row.key_id, cap)
    _recount(tx, scope, [row])


def _own_caps(tx: Transaction, org_id: str, key_ids: set[str]) -> dict[str, int]:
    return {
        each.id.removeprefix(CAP_PREFIX): each.budget.limit_micros or 0
        for each in read_budgets(tx, org_id, [CAP_PREFIX + key_id for key_id in key_ids])
        if (each.budget.period, each.budget.action) == ("month", "block")
    }


def _recount(tx: Transaction, scope: Scope, rows: Sequence[Any], given_id: str = "") -> None:
    """Take keys out of the caps that they shared. Storing a cap adds those that share it now."""
    moved, given_ids = {row.key_id for row in rows}, {given_id, *(row.given_id for row in rows)}
    for each in read_budgets(tx, rows[0].org_id, [CAP_PREFIX + id_ for id_ in given_ids - {""}]):
        if keys := [key for key in each.budget.where.get("key", ()) if key not in moved]:
            budget = replace(each.budget, where=each.budget.where | {"key": keys})
            store_budget(tx, scope, each.org_id, each.id, budget)

"""A key's cap, and how the keys that people make for themselves share one with a given key."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace
from sqlalchemy import select, update

from meterbook.books.admin.budgets import CAP_PREFIX, delete_budget, read_budgets, store_budget
from meterbook.books.owners.keys import keys_of, owners_of
from meterbook.core.budgets.budget import Budget
from meterbook.core.ownership import owning
from meterbook.core.scope import Scope
from meterbook.core.times import LAST_MS
from meterbook.storage.controls import load_controls
from meterbook.storage.installation import note_new_policy
from meterbook.storage.issued_keys import (
    is_live,
    keys_sharing,
    keys_with_ids,
    limits_of,
    terms_as_json,
)
from meterbook.storage.log.head import lock_head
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


def is_plain_cap(tx: Transaction, org_id: str, key_id: str) -> bool:
    """False if an admin has made more of the key's cap than `set_cap` would keep."""
    keys = {key_id, *(row.key_id for row in keys_sharing(tx, key_id))}
    return all(
        (cap.period, cap.action, cap.each, [*cap.where]) == ("month", "block", None, ["key"])
        and set(cap.where["key"]) <= keys
        for _, _, cap, _ in read_budgets(tx, org_id, [CAP_PREFIX + key_id])
    )


def given_key(tx: Transaction, org_id: str, owned: Sequence[Any], now_ms: int) -> Any:
    """Of a person's keys, the one whose cap and terms a key of their own making gets, or None.

    With none in force it is the last to end, so that revoking one's key brings back no wider one.
    """
    given = [row for row in owned if not row.is_self_made]
    caps = {each.id for each in read_budgets(tx, org_id, [CAP_PREFIX + r.key_id for r in given])}

    def rank(row: Any) -> tuple[bool, int, bool, int]:
        ended_ms = min(now_ms, row.revoked_ms or now_ms, row.expires_ms or now_ms)
        return is_live(row, now_ms), ended_ms, CAP_PREFIX + row.key_id in caps, row.created_ms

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


def share_new(tx: Transaction, scope: Scope, given: Any, key_id: str) -> None:
    """For a key that its owner has just made. It does not stay with one that will change hands."""
    share(tx, scope, given, keys_with_ids(tx, given.org_id, [key_id]))
    owners = owners_of(tx, given.org_id, [given.key_id, key_id], LAST_MS)
    if owners.get(given.key_id) not in (None, owners[key_id]):
        _stand_alone(tx, scope, *keys_with_ids(tx, given.org_id, [key_id]))


@contextmanager
def handing_over(
    scope: Scope, now_ms: int, tx: Transaction, keys: Collection[tuple[str, str]]
) -> Iterator[None]:
    """Around the storing of control events for these keys, each of which is given with its org."""
    named = select(_keys.org_id, _keys.key_id).where(tx.one_of(_keys.key_id, [k for _, k in keys]))
    if issued := sorted({tuple(row) for row in tx.rows(named)}.intersection(keys)):
        lock_head(tx)
        note_new_policy(tx)
    before = load_controls(tx, issued)
    yield
    for (org_id, key_id), controls in load_controls(tx, issued).items():
        for at_ms in sorted({max(now_ms, each.effective_from) for each in controls}):
            old, new = owning(before[org_id, key_id], at_ms), owning(controls, at_ms)
            if old and new and old.claim.account_id != new.claim.account_id:
                (row,) = keys_with_ids(tx, org_id, [key_id])
                _hand_over(tx, scope, row, new.claim.account_id, now_ms)
                break


def _hand_over(tx: Transaction, scope: Scope, row: Any, owner: str, now_ms: int) -> None:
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
    if cap is not None:
        set_cap(tx, scope, row.org_id, row.key_id, cap)
    else:
        # An admin may have given the shared cap another period.
        for shared in read_budgets(tx, row.org_id, [CAP_PREFIX + row.given_id]):
            copy = replace(shared.budget, where=shared.budget.where | {"key": [row.key_id]})
            store_budget(tx, scope, row.org_id, CAP_PREFIX + row.key_id, copy)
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

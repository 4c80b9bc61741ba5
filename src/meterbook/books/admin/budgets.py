"""Stores budgets, and releases holds. A budget's spend is never stored, but read from the books."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import structs
from sqlalchemy import delete, func, select

from meterbook.books.owners.names import IF_NEW, UNLESS_KNOWN, Names
from meterbook.core.budgets.budget import KNOWN_AFTERWARDS, Budget, Where
from meterbook.core.converting import check_struct
from meterbook.core.dimensions import DIMENSIONS, TEAM
from meterbook.core.errors import BadInput, Conflict, NotFound
from meterbook.core.scope import Scope
from meterbook.core.tags import is_tag
from meterbook.core.text import Name, check_name, describe
from meterbook.storage import lookup
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.erasures import refuse_erased
from meterbook.storage.holds import mark_released
from meterbook.storage.installation import note_new_policy
from meterbook.storage.issued_keys import keys_sharing
from meterbook.storage.log.head import lock_head
from meterbook.storage.schema import budgets, channels
from meterbook.storage.transaction import Transaction

BUDGETS_MAX = 10_000
# With a key's id after it, this names the budget that is the key's cap.
CAP_PREFIX = "cap-"
_ID = re.compile(r"[^\x00-\x1f/]{1,100}")
_decode = msgspec.json.Decoder(Budget).decode


class BudgetRequest(Budget, kw_only=True):
    """With `new`, a blocking budget may name a team that the books do not know yet."""

    org_id: Name | None = None
    new: bool = False


class StoredBudget(Budget, kw_only=True):
    id: str
    org_id: str


class ReadBudget(NamedTuple):
    """With a `problem`, what is stored cannot be read, and `budget` stands in for it."""

    org_id: str
    id: str
    budget: Budget
    problem: str | None = None


def set_budget(db: Database, scope: Scope, budget_id: str, request: BudgetRequest) -> StoredBudget:
    """Make it, or replace it whole."""
    org_id = scope.administered(request.org_id)
    check_id(budget_id)
    budget = Budget(**{name: getattr(request, name) for name in Budget.__struct_fields__})
    with db.write() as tx:
        note_new_policy(tx)
        stored = store_budget(tx, scope, org_id, budget_id, budget)
        known = tx.values(select(channels.c.channel_id).where(channels.c.org_id == org_id))
        if unknown := set(budget.channels or ()) - set(known):
            raise BadInput(f"channels: there is no channel {min(unknown)!r}")
        if budget.action == "block" and not request.new:
            _refuse_unknown_teams(tx, org_id, budget)
        check_room(tx, org_id)
    return StoredBudget(id=budget_id, org_id=org_id, **structs.asdict(stored))


def store_budget(
    tx: Transaction, scope: Scope, org_id: str, budget_id: str, budget: Budget
) -> Budget:
    """A key's cap also counts the keys that share it. The caller notes the new policy."""
    key_id, keys = budget_id.removeprefix(CAP_PREFIX), budget.where.get("key", [])
    if key_id != budget_id and key_id in keys:
        sharing = [row.key_id for row in keys_sharing(tx, key_id) if row.org_id == org_id]
        counted = list(dict.fromkeys(keys + sharing))
        budget = structs.replace(budget, where=budget.where | {"key": counted})
    check_struct(budget)
    _check(budget)
    own_limits = budget.overrides if budget.each == "account" else ()
    refuse_erased(tx, org_id, [*budget.where.get("account", ()), *own_limits])
    tx.replace(budgets, [(org_id, budget_id, msgspec.json.encode(budget).decode())])
    record_change(tx, scope, org_id, "budget.set", budget_id, **structs.asdict(budget))
    return budget


def check_room(tx: Transaction, org_id: str) -> None:
    if tx.value(select(func.count()).where(budgets.c.org_id == org_id)) > BUDGETS_MAX:
        raise Conflict(f"an org has at most {BUDGETS_MAX:,} budgets; `each` covers many with one")


def remove_budget(db: Database, scope: Scope, org_id: str | None, budget_id: str) -> None:
    org_id = scope.administered(org_id)
    with db.write() as tx:
        note_new_policy(tx)
        if not delete_budget(tx, scope, org_id, check_name("id", budget_id)):
            raise NotFound("id: there is no such budget")


def delete_budget(tx: Transaction, scope: Scope, org_id: str, budget_id: str) -> bool:
    own = (budgets.c.org_id == org_id, budgets.c.budget_id == budget_id)
    if was_there := tx.execute(delete(budgets).where(*own)) > 0:
        record_change(tx, scope, org_id, "budget.remove", budget_id)
    return was_there


def budgets_by_org(tx: Transaction, org_id: str | None) -> dict[str, dict[str, Budget]]:
    """One that cannot be read is left out, unless it must block."""
    found: dict[str, dict[str, Budget]] = {}
    for each in read_budgets(tx, org_id):
        if not each.problem or each.budget.action == "block":
            found.setdefault(each.org_id, {})[each.id] = each.budget
    return found


def read_budgets(
    tx: Transaction, org_id: str | None, ids: Collection[str] | None = None
) -> Iterator[ReadBudget]:
    stored = select(budgets).where(*[budgets.c.org_id == org_id] * (org_id is not None))
    if ids is not None:
        stored = stored.where(tx.one_of(budgets.c.budget_id, ids))
    for org, budget_id, as_json in tx.rows(stored.order_by(*budgets.primary_key.columns)):
        try:
            _check(budget := _decode(as_json))
        except (msgspec.DecodeError, BadInput) as error:
            problem = f"it cannot be read, so set it again: {describe(error)}"
            yield ReadBudget(org, budget_id, _stand_in(tx, budget_id, as_json), problem)
        else:
            yield ReadBudget(org, budget_id, budget)


def _stand_in(tx: Transaction, budget_id: str, as_json: str) -> Budget:
    """A limit of zero on what the budget covers. If that cannot be told, it blocks nothing."""
    closed = Budget(period="month", action="block", limit_micros=0)
    try:
        fields = msgspec.json.decode(as_json, type=dict[str, Any])
        action = "alert" if fields.get("action") == "alert" else "block"
        readable = structs.asdict(closed) | {"action": action, "where": fields.get("where", {})}
        _check(budget := msgspec.convert(readable, Budget))
        return budget
    except (msgspec.DecodeError, BadInput):
        if (key_id := budget_id.removeprefix(CAP_PREFIX)) in (budget_id, ""):
            return structs.replace(closed, action="alert")
        keys = [key_id, *(row.key_id for row in keys_sharing(tx, key_id))]
        return structs.replace(closed, where={"key": keys})


def _refuse_unknown_teams(tx: Transaction, org_id: str, budget: Budget) -> None:
    named = {*budget.where.get(TEAM, ()), *(budget.overrides if budget.each == TEAM else ())}
    if named := named - {""}:
        teams = Names(tx, org_id, TEAM)
        for team in sorted(named):
            teams.id_of(team, UNLESS_KNOWN, IF_NEW)


def check_id(given: str) -> None:
    if not _ID.fullmatch(check_name("id", given)):
        raise BadInput("id: must be 1 to 100 characters, with no / in it")


def check_where(where: Where) -> None:
    for name, values in where.items():
        _check_dimension("where", name)
        choices = DIMENSIONS[name].choices if name in DIMENSIONS else ()
        if any(check_name(f"where.{name}", value) not in (choices or [value]) for value in values):
            raise BadInput(f"where.{name}: must be one of {', '.join(choices)}")


def _check_dimension(field: str, name: str) -> None:
    if name not in DIMENSIONS and name != TEAM and not is_tag(name):
        raise BadInput(f"{field}: {name[:40]!r} is not a dimension")


def _check(budget: Budget) -> None:
    named = [("where", name) for name in budget.where]
    named += [] if budget.each is None else [("each", budget.each)]
    for field, name in named:
        _check_dimension(field, name)
        if budget.action == "block" and name in KNOWN_AFTERWARDS:
            hint = "; use alias, the requested model" * (name == "model")
            raise BadInput(
                f"{field}: the proxy cannot know a call's {name} before it is made{hint}"
            )
        if budget.period == "balance" and name not in ("account", TEAM):
            raise BadInput(
                f"{field}: a balance belongs to an account, so only account and team apply"
            )
    check_where(budget.where)
    for value in (*budget.overrides, *(budget.channels or ())):
        check_name("overrides, channels", value)
    if budget.period == "balance":
        if budget.limit_micros or budget.overrides or budget.each == TEAM:
            raise BadInput("limit_micros: a balance has no limit; top the account up instead")
    elif budget.limit_micros is None:
        raise BadInput("limit_micros: is required")
    elif budget.warn_below_micros is not None:
        raise BadInput("warn_below_micros: is for a balance; other budgets have thresholds")
    if budget.overrides and budget.each is None:
        raise BadInput("overrides: need `each`, whose values they name")


def release_hold(db: Database, scope: Scope, org_id: str | None, hold_id: str, now_ms: int) -> None:
    """It is safe to repeat. Usage that comes later is still booked."""
    org_id = scope.administered(org_id)
    with db.write() as tx:
        # A revision replaces the hold's row under this lock, which would undo a release.
        lock_head(tx)
        calls = lookup.by_event(tx, {(org_id, check_name("id", hold_id))})
        micros = mark_released(tx, calls[0].fact_id, now_ms) if calls else None
        if micros is None:
            raise NotFound(f"id: there is no hold {hold_id!r}; its call may have been measured")
        if micros:
            record_change(tx, scope, org_id, "hold.release", hold_id, held_micros=micros)

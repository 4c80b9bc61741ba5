"""Stores budgets. Their spend is never stored: it is read from the books."""

import re

import msgspec
from sqlalchemy import delete, func, select

from meterbook.core.budgets.budget import KNOWN_AFTERWARDS, Budget
from meterbook.core.dimensions import DIMENSIONS, TEAM
from meterbook.core.errors import BadInput, Conflict, NotFound
from meterbook.core.scope import Scope
from meterbook.core.tags import is_tag
from meterbook.core.text import Name, check_name
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.installation import note_new_policy
from meterbook.storage.schema import budgets, channels
from meterbook.storage.transaction import Transaction

BUDGETS_MAX = 10_000
_ID = re.compile(r"[^\x00-\x1f/]{1,100}")
_decode = msgspec.json.Decoder(Budget).decode


class BudgetRequest(Budget, kw_only=True):
    org_id: Name | None = None


class StoredBudget(Budget, kw_only=True):
    id: str
    org_id: str


def set_budget(db: Database, scope: Scope, budget_id: str, request: BudgetRequest) -> StoredBudget:
    """Make it, or replace it whole."""
    org_id = scope.administered(request.org_id)
    check_id(budget_id)
    _check(request)
    fields = {name: getattr(request, name) for name in Budget.__struct_fields__}
    of_org = budgets.c.org_id == org_id
    with db.write() as tx:
        note_new_policy(tx)
        known = tx.values(select(channels.c.channel_id).where(channels.c.org_id == org_id))
        if unknown := set(request.channels or ()) - set(known):
            raise BadInput(f"channels: there is no channel {min(unknown)!r}")
        if (
            tx.value(select(func.count()).where(of_org, budgets.c.budget_id != budget_id))
            >= BUDGETS_MAX
        ):
            raise Conflict(
                f"an org has at most {BUDGETS_MAX:,} budgets; `each` covers many with one"
            )
        tx.replace(budgets, [(org_id, budget_id, msgspec.json.encode(fields).decode())])
        record_change(tx, scope, org_id, "budget.set", budget_id, **fields)
    return StoredBudget(id=budget_id, org_id=org_id, **fields)


def remove_budget(db: Database, scope: Scope, org_id: str | None, budget_id: str) -> None:
    org_id = scope.administered(org_id)
    own = (budgets.c.org_id == org_id, budgets.c.budget_id == check_name("id", budget_id))
    with db.write() as tx:
        note_new_policy(tx)
        if not tx.execute(delete(budgets).where(*own)):
            raise NotFound("id: there is no such budget")
        record_change(tx, scope, org_id, "budget.remove", budget_id)


def budgets_by_org(tx: Transaction, org_id: str | None) -> dict[str, dict[str, Budget]]:
    found: dict[str, dict[str, Budget]] = {}
    stored = select(budgets).where(*[budgets.c.org_id == org_id] * (org_id is not None))
    for row in tx.rows(stored.order_by(*budgets.primary_key.columns)):
        found.setdefault(row.org_id, {})[row.budget_id] = _decode(row.budget_json)
    return found


def check_id(given: str) -> None:
    if not _ID.fullmatch(check_name("id", given)):
        raise BadInput("id: must be 1 to 100 characters, with no / in it")


def _check(budget: Budget) -> None:
    named = [("where", name) for name in budget.where] + [("each", budget.each)] * (
        budget.each is not None
    )
    for field, name in named:
        if name not in DIMENSIONS and name != TEAM and not is_tag(name or ""):
            raise BadInput(f"{field}: {str(name)[:40]!r} is not a dimension")
        if budget.action == "block" and name in KNOWN_AFTERWARDS:
            hint = "; use alias, the requested model" * (name == "model")
            raise BadInput(
                f"{field}: the proxy cannot know a call's {name} before it is made{hint}"
            )
        if budget.period == "balance" and name not in ("account", TEAM):
            raise BadInput(
                f"{field}: a balance belongs to an account, so only account and team apply"
            )
    for name, values in budget.where.items():
        choices = DIMENSIONS[name].choices if name in DIMENSIONS else ()
        if any(check_name(f"where.{name}", value) not in (choices or [value]) for value in values):
            raise BadInput(f"where.{name}: must be one of {', '.join(choices)}")
    for value in (*budget.overrides, *(budget.channels or ())):
        check_name("overrides, channels", value)
    if budget.period == "balance":
        if budget.limit_micros or budget.overrides or budget.each == TEAM:
            raise BadInput("limit_micros: a balance has no limit; top the account up instead")
    elif budget.limit_micros is None:
        raise BadInput("limit_micros: is required")
    if budget.overrides and budget.each is None:
        raise BadInput("overrides: need `each`, whose values they name")

"""Stores fixed costs: seats and shared costs. They are on statements, and in no ledger."""

from typing import Literal

import msgspec
from msgspec import Struct, structs
from sqlalchemy import ColumnElement, delete, func, select

from meterbook.books.admin.budgets import check_id, check_where
from meterbook.core.budgets.budget import Micros, Where
from meterbook.core.calendar import Month
from meterbook.core.errors import BadInput, Conflict, NotFound
from meterbook.core.scope import Scope
from meterbook.core.text import Name, check_name
from meterbook.storage.audit import record_change
from meterbook.storage.closings import read_closings
from meterbook.storage.database import Database
from meterbook.storage.erasures import refuse_erased
from meterbook.storage.log.head import lock_head
from meterbook.storage.schema import fixed_costs
from meterbook.storage.transaction import Transaction

FIXED_COSTS_MAX = 20_000


class FixedCost(Struct, kw_only=True, forbid_unknown_fields=True):
    """An amount for each month, `to_month` included.

    A seat has `account_id`. A shared cost has `split_by`, and is split over the usage in `where`.
    """

    amount_micros: Micros
    from_month: Month
    to_month: Month | None = None
    account_id: Name | None = None
    split_by: Literal["tokens", "spend"] | None = None
    where: Where = {}

    def applies_in(self, month: str) -> bool:
        return self.from_month <= month <= (self.to_month or month)


class FixedCostRequest(FixedCost, kw_only=True):
    org_id: Name | None = None


class StoredFixedCost(FixedCost, kw_only=True):
    id: str
    org_id: str


decode_fixed_cost = msgspec.json.Decoder(FixedCost).decode


def set_fixed_cost(
    db: Database, scope: Scope, cost_id: str, request: FixedCostRequest
) -> StoredFixedCost:
    """Make it, or replace it whole, in all the months that are open."""
    org_id = scope.administered(request.org_id)
    check_id(cost_id)
    fields = {name: getattr(request, name) for name in FixedCost.__struct_fields__}
    _check(cost := FixedCost(**fields))
    with db.write() as tx:
        # Under the log's lock, a change falls wholly before or after a closing.
        lock_head(tx)
        refuse_erased(tx, org_id, [cost.account_id or "", *cost.where.get("account", ())])
        if cost.to_month:
            _refuse_if_new_and_closed(tx, org_id, cost_id, cost.to_month)
        tx.replace(fixed_costs, [(org_id, "", cost_id, msgspec.json.encode(cost).decode())])
        if tx.value(select(func.count()).where(*_of(org_id))) > FIXED_COSTS_MAX:
            raise Conflict(f"an org has at most {FIXED_COSTS_MAX:,} fixed costs")
        record_change(tx, scope, org_id, "fixed_cost.set", cost_id, **fields)
    return StoredFixedCost(id=cost_id, org_id=org_id, **fields)


def get_fixed_cost(db: Database, scope: Scope, org_id: str | None, cost_id: str) -> StoredFixedCost:
    org_id = scope.viewed(org_id)
    with db.read() as tx:
        if (cost := read_fixed_costs(tx, org_id).get(cost_id)) is None:
            raise NotFound("id: there is no such fixed cost")
    return StoredFixedCost(id=cost_id, org_id=org_id, **structs.asdict(cost))


def remove_fixed_cost(db: Database, scope: Scope, org_id: str | None, cost_id: str) -> None:
    org_id, is_it = scope.administered(org_id), fixed_costs.c.cost_id == check_name("id", cost_id)
    with db.write() as tx:
        lock_head(tx)
        if not tx.execute(delete(fixed_costs).where(*_of(org_id), is_it)):
            raise NotFound("id: there is no such fixed cost")
        record_change(tx, scope, org_id, "fixed_cost.remove", cost_id)


def read_fixed_costs(tx: Transaction, org_id: str, closed_month: str = "") -> dict[str, FixedCost]:
    """As they are, or as they were at the closing that names `closed_month`."""
    stored = select(fixed_costs.c.cost_id, fixed_costs.c.cost_json)
    rows = tx.rows(stored.where(*_of(org_id, closed_month)))
    return {cost_id: decode_fixed_cost(json) for cost_id, json in rows}


def keep_fixed_costs(tx: Transaction, org_id: str, closed_month: str) -> None:
    rows = tx.rows(select(fixed_costs).where(*_of(org_id)))
    tx.insert(fixed_costs, [(org_id, closed_month, *row[2:]) for row in rows])


def _of(org_id: str, closed_month: str = "") -> list[ColumnElement[bool]]:
    return [fixed_costs.c.org_id == org_id, fixed_costs.c.closed_month == closed_month]


def _refuse_if_new_and_closed(tx: Transaction, org_id: str, cost_id: str, to_month: str) -> None:
    closed = max((closing.month for closing in read_closings(tx, org_id)), default="")
    stored = select(fixed_costs).where(*_of(org_id), fixed_costs.c.cost_id == cost_id)
    if to_month <= closed and tx.row(stored) is None:
        raise Conflict(f"to_month: {closed} is closed, so nobody would be charged this cost")


def _check(cost: FixedCost) -> None:
    if (cost.account_id is None) == (cost.split_by is None):
        raise BadInput("account_id, split_by: give one, for a seat or for a shared cost")
    if cost.where and not cost.split_by:
        raise BadInput("where: is for a shared cost, which has split_by")
    if not cost.applies_in(cost.from_month):
        raise BadInput("to_month: is before from_month")
    check_name("account_id", cost.account_id or "")
    check_where(cost.where)

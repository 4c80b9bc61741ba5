"""The routes for a month's end: imports, bills, reconciling, fixed costs and closing."""

import re
from decimal import Decimal
from typing import Annotated, Literal

from msgspec import Meta, Struct

from meterbook.books.admin import bills, closing, fixed_costs, replacing, undoing
from meterbook.core.calendar import Month
from meterbook.core.errors import BadInput
from meterbook.core.paging import Page
from meterbook.core.text import Id, Name
from meterbook.core.times import LAST_MS
from meterbook.ingest.sources.bills.bill import Bill
from meterbook.ingest.sources.bills.files import read_bill
from meterbook.ops.importing import history
from meterbook.reports.reconciling import reconciliation
from meterbook.reports.stats.fixed_costs import FixedCostItem, list_fixed_costs
from meterbook.server.api.inputs import InOrg, OrgListing, as_file
from meterbook.server.api.node import Context
from meterbook.server.api.routing import Router

router = Router("query")
_BILL_BYTES_MAX = 64 * 2**20
_RowCount = Annotated[int, Meta(ge=0, le=10**9)]
_OPTION = re.compile("give --([a-z-]+)")


class BillOptions(Struct, kw_only=True):
    org_id: Name | None = None
    provider: Annotated[Id, Meta(description="If the file does not name it")] | None = None
    name: Annotated[Name, Meta(description="Tells two accounts with one provider apart")] = ""
    date_order: Literal["dmy", "mdy"] | None = None
    decimal_mark: Literal[".", ","] | None = None


class LoadedBill(Struct):
    """`left_out_rows` counts the rows of a cloud's bill that are for services which are not AI."""

    items: list[bills.StoredBill]
    next_cursor: str | None
    left_out_rows: int


class ReadBill(Struct, kw_only=True, forbid_unknown_fields=True):
    """A line has a provider, a day, a model, an amount, and how many rows it adds up."""

    lines: list[tuple[str, Annotated[int, Meta(ge=0, le=LAST_MS)], str, Decimal, _RowCount]]
    currency: Name
    places: Annotated[int, Meta(ge=2, le=18)]
    org_id: Name | None = None
    name: Name = ""


class BillName(Struct, kw_only=True):
    org_id: Name | None = None
    name: Name = ""


class FixedCostListing(OrgListing, kw_only=True):
    month: Annotated[Month, Meta(description="For the seats' use; default this one")] | None = None


@router.route("GET", "/v1/imports", "admin", "viewer")
def list_imports(context: Context, params: OrgListing) -> Page[history.ImportItem]:
    """Newest first."""
    return history.list_imports(context.reader, context.scope, params.org_id, params.paging)


@router.route("POST", "/v1/imports/replace", "admin")
def replace_rows(context: Context, body: replacing.Replacement) -> undoing.Undone:
    """For `import --replace`: take back what earlier imports booked of these rows."""
    return replacing.replace_rows(context.db, context.scope, body, context.node.clock)


@router.route("POST", "/v1/imports/{import_id}/undo", "admin")
def undo_import(context: Context, import_id: str, body: undoing.UndoRequest) -> undoing.Undone:
    """Take an import out of every total, by corrections. Repeat it with `next_cursor`."""
    return undoing.undo_import(context.db, context.scope, import_id, body, context.node.clock)


@router.route("POST", "/v1/bills", "admin", documented_body=str, body_bytes_max=_BILL_BYTES_MAX)
def load_bill(context: Context, params: BillOptions, body: bytes) -> LoadedBill:
    """Store a provider's bill. The body is the file, as `meterbook bills load` takes it."""
    with as_file(body, "bill") as path:
        try:
            bill = read_bill(path, params.provider, params.date_order, params.decimal_mark)
        except BadInput as error:
            # The reader's advice names the command's options, which here are parameters.
            message = _OPTION.sub(lambda found: f"give {found[1].replace('-', '_')}", str(error))
            raise BadInput(message) from None
    stored = bills.store_bill(context.db, context.scope, params.org_id, params.name, bill)
    return LoadedBill(stored.items, None, bill.other_services.total())


@router.route("POST", "/ui/bills", "admin", body_bytes_max=_BILL_BYTES_MAX)
def store_bill(context: Context, body: ReadBill) -> Page[bills.StoredBill]:
    """Store a bill that a command has read from a file or from a provider's API."""
    bill = Bill(currency=body.currency)
    for provider, day_ms, label, amount, rows in body.lines:
        bill.add(provider, day_ms, label, amount, rows=rows)
    bill.places = body.places
    return bills.store_bill(context.db, context.scope, body.org_id, body.name, bill)


@router.route("GET", "/v1/bills", "admin", "viewer")
def list_bills(context: Context, params: OrgListing) -> Page[bills.BillItem]:
    """The bills that are stored, by provider and name."""
    return bills.list_bills(context.reader, context.scope, params.org_id, params.paging)


@router.route("DELETE", "/v1/bills/{provider}", "admin", status=204)
def remove_bill(context: Context, provider: str, params: BillName) -> None:
    """Forget all the days of a provider's bill under one name."""
    bills.remove_bill(context.db, context.scope, params.org_id, provider, params.name)


@router.route("GET", "/v1/reconciliation", "admin", "viewer")
def get_reconciliation(
    context: Context, params: reconciliation.ReconciliationSelection
) -> reconciliation.Reconciliation:
    """A month's bill beside the books, by UTC day and model, with the likely causes."""
    return reconciliation.reconcile(context.db, context.scope, params)


@router.route("GET", "/v1/fixed-costs", "admin", "viewer")
def get_fixed_costs(context: Context, params: FixedCostListing) -> Page[FixedCostItem]:
    """Seats and shared costs. Beside a seat, what its calls would have cost at API prices."""
    return list_fixed_costs(
        context.reader, context.scope, params.org_id, params.month, params.paging, context.now_ms
    )


@router.route("GET", "/v1/fixed-costs/{cost_id}", "admin", "viewer")
def get_fixed_cost(context: Context, cost_id: str, params: InOrg) -> fixed_costs.StoredFixedCost:
    """One seat or shared cost."""
    return fixed_costs.get_fixed_cost(context.db, context.scope, params.org_id, cost_id)


@router.route("PUT", "/v1/fixed-costs/{cost_id}", "admin")
def set_fixed_cost(
    context: Context, cost_id: str, body: fixed_costs.FixedCostRequest
) -> fixed_costs.StoredFixedCost:
    """Make a fixed cost, or replace it whole. Closed months keep what they had."""
    return fixed_costs.set_fixed_cost(context.db, context.scope, cost_id, body)


@router.route("DELETE", "/v1/fixed-costs/{cost_id}", "admin", status=204)
def remove_fixed_cost(context: Context, cost_id: str, params: InOrg) -> None:
    """Take a fixed cost off all the months that are open."""
    fixed_costs.remove_fixed_cost(context.db, context.scope, params.org_id, cost_id)


@router.route("POST", "/v1/statement/close", "admin")
def close_month(context: Context, body: closing.CloseRequest) -> closing.Closed:
    """Make the statements final, for a month that has ended and all before it."""
    return closing.close_month(context.db, context.scope, body, context.node.clock)

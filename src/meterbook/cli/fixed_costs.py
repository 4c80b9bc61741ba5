"""`fixed-costs`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import Json, Limit, New, Org, Where, group, micros_in, text
from meterbook.cli.output import amount, print_page, printable

if TYPE_CHECKING:
    from meterbook.reports.stats.fixed_costs import FixedCostItem

CostId = Annotated[str, typer.Argument(metavar="ID", help="Its name on statements.")]

app = group("Seats and shared costs, for the statements.")


@app.command("set")
@routed(begins=True)
def set_(
    api: Api,
    cost_id: CostId,
    amount: Annotated[str, text("AMOUNT", "For each month.")],
    from_month: Annotated[str, text("YYYY-MM", "The first month.")],
    to_month: Annotated[str | None, text("YYYY-MM", "The last month. Default: none.")] = None,
    account: Annotated[str | None, text("ID", "Whose seat it is.")] = None,
    split_by: Annotated[
        Literal["tokens", "spend"] | None, typer.Option(help="How a shared cost is split.")
    ] = None,
    where: Where = None,
    new: New = False,
    org: Org = None,
) -> None:
    """Make a fixed cost, or replace it whole. Closed months keep what they had."""
    from meterbook.server.api.month_end_routes import set_fixed_cost

    api.call(
        set_fixed_cost,
        cost_id,
        org_id=org,
        amount_micros=micros_in("--amount", amount),
        from_month=from_month,
        to_month=to_month,
        account_id=api.id(org, "account", account, new),
        split_by=split_by,
        where=api.filters(org, where, new),
    )
    print(printable(f"Set the fixed cost {cost_id}, in the months that are still open."))


@app.command("list")
@routed()
def list_(
    api: Api,
    month: Annotated[str | None, text("YYYY-MM", "For the seats' use. Default: this one.")] = None,
    org: Org = None,
    limit: Limit = 1_000,
    json: Json = False,
) -> None:
    """Show the fixed costs, and each seat's use at API prices."""
    from meterbook.server.api.month_end_routes import get_fixed_costs

    def row(c: "FixedCostItem") -> tuple[object, ...]:
        among = "".join(f" {name}={','.join(values)}" for name, values in c.where.items())
        worth = None if c.api_price_micros is None else amount(c.api_price_micros)
        return (
            c.id,
            f"by {c.split_by}{among}" if c.split_by else c.account_id,
            c.from_month,
            c.to_month,
            amount(c.amount_micros),
            c.requests,
            f"at least {worth}" if c.unpriced else worth,
        )

    page = api.collect(get_fixed_costs, limit, org_id=org, month=month)
    print_page(page, json, "Id|Charged to|From|To|A month>|Requests>|At API prices>", row)


@app.command()
@routed()
def remove(api: Api, cost_id: CostId, org: Org = None) -> None:
    """Take a fixed cost off all open months. To end one, give it a last month instead."""
    from meterbook.server.api.month_end_routes import remove_fixed_cost

    api.call(remove_fixed_cost, cost_id, org_id=org)
    print("Removed it.")

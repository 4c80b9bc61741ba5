"""`ledger explain`."""

from typing import TYPE_CHECKING, Annotated

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import Org

if TYPE_CHECKING:
    from meterbook.reports.explain import ExplainedExecution


@routed()
def explain(
    api: Api,
    event_id: Annotated[str, typer.Argument(help="The id of an event, a request or an entry.")],
    org: Org = None,
) -> None:
    """Show the rates and the arithmetic behind a request's amount."""
    from meterbook.cli.output import amount
    from meterbook.server.api.ui_routes import get_explanation

    request = api.call(get_explanation, org_id=org, event_id=event_id)
    for execution in request.executions:
        _print_execution(execution)
    print(f"The request: {amount(request.amount_micros)} {request.currency}")


def _print_execution(explained: "ExplainedExecution") -> None:
    from meterbook.cli.output import account, amount, print_table, printable

    item, sums = explained.execution, explained.arithmetic
    print(printable(f"{item.event_id}: {item.model or 'no model'}, {item.outcome}, {item.quality}"))
    if sums:
        above = (
            f", above {sums.above_input_tokens:,} input tokens" if sums.above_input_tokens else ""
        )
        print(f"Priced by {sums.version}{above}:")
        rows = [
            (t.name, f"{t.count:,f}", f"{t.price:,f}", t.per, f"{t.micros:,f}") for t in sums.terms
        ]
        footer = (f"times {sums.multiplier}", "", "", "", f"{sums.exact_micros:,f}")
        print_table("For|Count>|Price>|Per>|Micros>", rows, footer)
        for name, factor in sums.factors.items():
            print(printable(f"The prices include a factor of {factor} for {name}."))
    else:
        ways = {
            "reported": "The sender reported the amount.",
            "converted": f"The sender reported dollars, converted at {explained.exchange_rate}.",
            "unpriced": "It has no price.",
        }
        print(ways.get(explained.priced_by, "It has no usage to price."))
    if explained.cost_micros != explained.settled_micros:
        times = f"A markup of {explained.markup}" if explained.markup else "The imported file"
        cost, settled = amount(explained.cost_micros), amount(explained.settled_micros)
        print(f"That is a cost of {cost}. {times} makes the amount {settled}.")
    if item.approximate:
        print(printable(f"The amount is approximate: {item.approximate_reason}."))
    if explained.excluded_as:
        print(f"It is in no total: {explained.excluded_as}.")
    for entry in explained.entries:
        spend = amount(entry.spend_delta_micros, signed=True)
        print(
            printable(
                f"{entry.booked_at:%Y-%m-%d} {entry.kind} {spend} to {account(entry.account_id)}"
            )
        )
    print()

"""`ledger settle` and `ledger reprice`."""

from typing import TYPE_CHECKING, Annotated

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import (
    End,
    Json,
    Org,
    Reason,
    Start,
    text,
)

if TYPE_CHECKING:
    from meterbook.books.admin.repricing import PricingResult


def add_commands(app: typer.Typer) -> None:
    app.command("settle", help="Price the usage that had no price. Shows a preview.")(_run)
    app.command("reprice", help="Price a range again, by corrections. Shows a preview.")(_run)


@routed()
def _run(
    api: Api,
    context: typer.Context,
    org: Org = None,
    start: Start = None,
    end: End = None,
    model: Annotated[str | None, text("NAME", "Only this model.")] = None,
    commit: Annotated[bool, typer.Option("--commit", help="Book it.")] = False,
    reason: Reason = None,
    json: Json = False,
) -> None:
    from meterbook.books.admin import repricing
    from meterbook.cli.output import print_json
    from meterbook.server.api.admin_routes import reprice_range, settle_unpriced

    step = settle_unpriced if context.info_name == "settle" else reprice_range
    results = api.steps(
        step, org_id=org, start=start, end=end, model=model, commit=commit, reason=reason
    )
    parts = [part for result in results for part in result.models]
    (print_json if json else _print_result)(repricing.summarize(commit, parts, None))


def _print_result(result: "PricingResult") -> None:
    from meterbook.cli.output import amount, count, print_table

    if result.models:
        rows = [
            (
                m.model or "(none)",
                m.executions,
                amount(m.before_micros),
                amount(m.after_micros),
                m.without_price,
            )
            for m in result.models
        ]
        print_table("Model|Executions>|Before>|After>|Still unpriced>", rows)
    change = f"{amount(result.spend_delta_micros, True)} on {count(result.executions, 'execution')}"
    if not result.executions:
        print("Nothing would change.")
    elif result.committed:
        print(f"Booked {change}.")
    else:
        print(f"This would book {change}. To do it, add --commit.")
    if result.without_price:
        print("For newer prices, run: meterbook prices update. For your own: prices load FILE")

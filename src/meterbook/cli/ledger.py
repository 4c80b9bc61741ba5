"""`ledger`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import (
    End,
    Json,
    Limit,
    New,
    Org,
    Reason,
    Start,
    Where,
    group,
    micros_in,
    text,
)
from meterbook.cli.output import (
    account,
    amount,
    count,
    print_json,
    print_page,
    print_table,
    printable,
)
from meterbook.core.times import now_ms, to_datetime

if TYPE_CHECKING:
    from meterbook.books.admin.repricing import PricingResult
    from meterbook.reports.explain import ExplainedExecution

app = group("Entries, balances, and the ways to put money right.")

Amount = Annotated[
    str, typer.Argument(metavar="amount", help="In the books' currency, such as 12.50.")
]
EntryId = Annotated[
    str | None, text("ID", "An entry with this id is booked only once. Default: a new id.", "--id")
]


@app.command()
@routed()
def entries(
    api: Api,
    org: Org = None,
    start: Start = None,
    end: End = None,
    basis: Annotated[
        Literal["booked", "occurred"], typer.Option(help="Which time the range is about.")
    ] = "booked",
    kind: Annotated[list[str] | None, text("NAME", "Only entries of this kind.")] = None,
    where: Where = None,
    limit: Limit = 100,
    json: Json = False,
) -> None:
    """Show entries, newest first. Default: the last 30 days."""

    from meterbook.server.api.read_routes import list_entries

    filters = api.filters(org, where)
    page = api.collect(
        list_entries,
        limit,
        org_id=org,
        start=start,
        end=end,
        basis=basis,
        kind=kind,
        filters=filters,
    )
    print_page(
        page,
        json,
        "Entry|Booked|Occurred|Kind|Account|Event|Spend>|Balance>",
        lambda e: (
            *(e.entry_id, e.booked_at, e.occurred_at, e.kind, account(e.account_id), e.event_id),
            *(amount(e.spend_delta_micros, True), amount(e.balance_delta_micros, True)),
        ),
    )


@app.command()
@routed()
def balances(api: Api, org: Org = None, limit: Limit = 1_000, json: Json = False) -> None:
    """Show each account's balance."""
    from meterbook.server.api.read_routes import get_analysis, list_balances

    page = api.collect(list_balances, limit, org_id=org)
    plans = {"filters": {"plan": ["subscription"]}, "start": "1970-01-01", "limit": 10_000}
    rows = [] if json else api.call(get_analysis, by="account", org_id=org, **plans).rows
    apart = {row.account: [amount(row.amount_micros)] for row in rows}
    other = [""] * bool(apart)
    print_page(
        page,
        json,
        "Account|Balance>" + "|Taken by subscriptions>" * bool(apart),
        lambda b: (
            account(b.account_id),
            amount(b.balance_micros),
            *apart.get(b.account_id, other),
        ),
    )


@app.command("set-back")
@routed()
def set_back(
    api: Api,
    commit: Annotated[bool, typer.Option("--commit", help="Do it. Default: a preview.")] = False,
) -> None:
    """Mend what was booked while the clock was ahead."""
    from meterbook.server.api import admin_routes

    result = api.call(admin_routes.set_back, commit=commit)
    if result.ahead_at is None:
        print("The booking time is not ahead of this machine's clock. There is nothing to do.")
        return
    ahead, now = (f"{at:%Y-%m-%d %H:%M} UTC" for at in (result.ahead_at, to_datetime(now_ms())))
    spend = amount(result.spend_micros)
    if commit:
        print(f"Set the booking time back from {ahead} to {now}, and moved {spend} of spend.")
    else:
        print(f"The booking time is {ahead}, with {spend} of spend booked ahead.")
        print(f"This machine's clock says {now}. If that is right, add --commit.")


def _add_posting(name: str, kind: str, meaning: str) -> None:
    field, about = (
        ("event_id", "The id of an event, or of a request with one charge.")
        if kind == "refund"
        else ("account_id", 'The account; "" is the org\'s own.')
    )

    @routed(begins=True)
    def post(
        api: Api,
        target: Annotated[str, typer.Argument(metavar=field, help=about)],
        given: Amount,
        org: Org = None,
        entry_id: EntryId = None,
        reason: Reason = None,
        new: New = False,
    ) -> None:
        from uuid import uuid4

        from meterbook.server.api.admin_routes import post_entry

        entry = api.call(
            post_entry,
            entry_id=entry_id or str(uuid4()),
            kind=kind,
            amount_micros=micros_in("amount", given),
            org_id=org,
            reason=reason,
            **{field: api.id(org, "charge" if kind == "refund" else "account", target, new)},
        )
        change = amount(entry.balance_delta_micros, signed=True)
        line = f"Booked {entry.entry_id}: {kind} of {change} for {account(entry.account_id)}."
        print(printable(line))

    # So that -5 is read as an amount, not as an option.
    app.command(name, help=meaning, context_settings={"ignore_unknown_options": True})(post)


_add_posting("topup", "topup", "Add credit to an account.")
_add_posting("adjust", "adjustment", "Change an account's balance, up or down.")
_add_posting("refund", "refund", "Return some of an execution's net spend.")


@app.command("reprice", help="Price a range again, by corrections. Shows a preview.")
@app.command("settle", help="Price the usage that had no price. Shows a preview.")
@routed()
def price_again(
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
    from meterbook.server.api.admin_routes import reprice_range, settle_unpriced

    step = settle_unpriced if context.info_name == "settle" else reprice_range
    results = api.steps(
        step, org_id=org, start=start, end=end, model=model, commit=commit, reason=reason
    )
    parts = [part for result in results for part in result.models]
    (print_json if json else _print_pricing)(repricing.summarize(commit, parts, None))


def _print_pricing(result: "PricingResult") -> None:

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


@app.command()
@routed()
def explain(
    api: Api,
    event_id: Annotated[str, typer.Argument(help="The id of an event, a request or an entry.")],
    org: Org = None,
) -> None:
    """Show the rates and the arithmetic behind a request's amount."""
    from meterbook.server.api.ui_routes import get_explanation

    request = api.call(get_explanation, org_id=org, event_id=event_id)
    for execution in request.executions:
        _print_execution(execution)
    print(f"The request: {amount(request.amount_micros)} {request.currency}")


def _print_execution(explained: "ExplainedExecution") -> None:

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

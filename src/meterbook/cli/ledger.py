"""`ledger`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from meterbook.cli import pricing
from meterbook.cli.options import (
    Data,
    Database,
    End,
    Json,
    Limit,
    Org,
    Reason,
    Start,
    Where,
    books,
    checked,
    group,
    pairs,
    text,
)
from meterbook.errors import BadInput

if TYPE_CHECKING:
    from meterbook.explain import ExplainedExecution

app = group("Entries, balances, and the ways to put money right.")

Amount = Annotated[str, typer.Argument(help="In the books' currency, such as 12.50.")]
EventId = Annotated[str, typer.Argument(help="The id of a usage event.")]
EntryId = Annotated[
    str | None, text("ID", "An entry with this id is booked only once. Default: a new id.", "--id")
]


@app.command()
def entries(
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
    data: Data = None,
    database: Database = None,
) -> None:
    """Show entries, newest first. Default: the last 30 days."""
    from msgspec.structs import asdict, replace

    from meterbook.access.scope import SERVICE
    from meterbook.cli.output import account, amount, collect, print_page
    from meterbook.stats.ledger import EntrySelection, list_entries
    from meterbook.times import now_ms

    filters, asked_ms = pairs("--where", where), now_ms()
    asked = checked(
        EntrySelection, org_id=org, start=start, end=end, basis=basis, kind=kind, filters=filters
    )
    with books(data, database) as db:
        page = collect(
            lambda p: list_entries(db, SERVICE, replace(asked, **asdict(p)), asked_ms), limit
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
def balances(
    org: Org = None,
    limit: Limit = 1_000,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show each account's balance."""
    from meterbook.access.scope import SERVICE
    from meterbook.cli.output import account, amount, collect, print_page
    from meterbook.stats.ledger import BalanceSelection, list_balances

    with books(data, database) as db:
        page = collect(
            lambda p: list_balances(
                db, SERVICE, BalanceSelection(org_id=org, limit=p.limit, cursor=p.cursor)
            ),
            limit,
        )
    print_page(
        page, json, "Account|Balance>", lambda b: (account(b.account_id), amount(b.balance_micros))
    )


def _add_posting(name: str, kind: str, meaning: str) -> None:
    field, about = (
        ("event_id", "The id of a usage event.")
        if kind == "refund"
        else ("account_id", 'The account; "" is the org\'s own.')
    )

    def post(
        target: Annotated[str, typer.Argument(metavar=field, help=about)],
        amount: Amount,
        org: Org = None,
        entry_id: EntryId = None,
        reason: Reason = None,
        data: Data = None,
        database: Database = None,
    ) -> None:
        from uuid import uuid4

        from meterbook.access.scope import SERVICE
        from meterbook.cli import output
        from meterbook.projector.entries import EntryRequest, post_entry
        from meterbook.times import now_ms

        request = checked(
            EntryRequest,
            entry_id=entry_id or str(uuid4()),
            kind=kind,
            amount_micros=_micros(amount),
            org_id=org,
            reason=reason,
            **{field: target},
        )
        with books(data, database) as db:
            entry = post_entry(db, SERVICE, request, now_ms)
        change = output.amount(entry.balance_delta_micros, signed=True)
        line = (
            f"Booked {entry.entry_id}: {kind} of {change} for {output.account(entry.account_id)}."
        )
        print(output.printable(line))

    # So that -5 is read as an amount, not as an option.
    app.command(name, help=meaning, context_settings={"ignore_unknown_options": True})(post)


_add_posting("topup", "topup", "Add credit to an account.")
_add_posting("adjust", "adjustment", "Change an account's balance, up or down.")
_add_posting("refund", "refund", "Return some of an execution's net spend.")
pricing.add_commands(app)


def _micros(amount: str) -> int:
    import re
    from decimal import Decimal

    from meterbook.money import to_micros

    if not re.fullmatch(r"[+-]?[0-9]{1,15}(\.[0-9]{1,6})?", amount):
        raise BadInput(f"amount: {amount!r} is not a decimal like 12.50, with at most six places")
    return to_micros(Decimal(amount))


@app.command()
def explain(
    event_id: EventId,
    org: Org = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show the rates and the arithmetic behind a request's amount."""
    from meterbook.access.scope import SERVICE
    from meterbook.cli.output import amount
    from meterbook.explain import explain_request

    with books(data, database) as db:
        request = explain_request(db, SERVICE, org, event_id)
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
        rows = [(t.name, t.count, f"{t.micros_each:,f}", f"{t.micros:,f}") for t in sums.terms]
        footer = (f"times {sums.multiplier}", "", "", f"{sums.exact_micros:,f}")
        print_table("For|Count>|Micros each>|Micros>", rows, footer)
    else:
        ways = {"reported": "The sender reported the amount.", "unpriced": "It has no price."}
        print(ways.get(explained.priced_by, "It has no usage to price."))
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

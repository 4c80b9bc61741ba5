"""`ledger`."""

from typing import Annotated, Literal

import typer

from meterbook.cli import explaining, pricing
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

app = group("Entries, balances, and the ways to put money right.")

Amount = Annotated[str, typer.Argument(help="In the books' currency, such as 12.50.")]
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

    from meterbook.cli.output import account, amount, print_page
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
def balances(
    api: Api,
    org: Org = None,
    limit: Limit = 1_000,
    json: Json = False,
) -> None:
    """Show each account's balance."""
    from meterbook.cli.output import account, amount, print_page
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
    from meterbook.cli.output import amount
    from meterbook.core.times import now_ms, to_datetime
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
        amount: Amount,
        org: Org = None,
        entry_id: EntryId = None,
        reason: Reason = None,
        new: New = False,
    ) -> None:
        from uuid import uuid4

        from meterbook.cli import output
        from meterbook.server.api.admin_routes import post_entry

        entry = api.call(
            post_entry,
            entry_id=entry_id or str(uuid4()),
            kind=kind,
            amount_micros=micros_in("amount", amount),
            org_id=org,
            reason=reason,
            **{field: api.id(org, "charge" if kind == "refund" else "account", target, new)},
        )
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
app.command()(explaining.explain)

"""`ledger`."""

from typing import Annotated, Literal

import typer

from meterbook.cli import explaining, pricing
from meterbook.cli.options import (
    Data,
    Database,
    End,
    Json,
    Limit,
    New,
    Org,
    Reason,
    Start,
    Where,
    books,
    checked,
    group,
    micros_in,
    pairs,
    text,
)

app = group("Entries, balances, and the ways to put money right.")

Amount = Annotated[str, typer.Argument(help="In the books' currency, such as 12.50.")]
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

    from meterbook.cli.output import account, amount, collect, print_page
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ops.printed_ids import with_whole_ids
    from meterbook.reports.stats.ledger import EntrySelection, list_entries

    filters, asked_ms = pairs("--where", where), now_ms()
    selection = checked(
        EntrySelection, org_id=org, start=start, end=end, basis=basis, kind=kind, filters=filters
    )
    with books(data, database) as db:
        selection = with_whole_ids(db, org, selection)
        page = collect(
            lambda p: list_entries(db, SERVICE, replace(selection, **asdict(p)), asked_ms), limit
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
    from meterbook.cli.output import account, amount, collect, print_page
    from meterbook.core.scope import SERVICE
    from meterbook.reports.stats.ledger import BalanceSelection, list_balances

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


@app.command("set-back")
def set_back(
    commit: Annotated[bool, typer.Option("--commit", help="Do it. Default: a preview.")] = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Mend what was booked while the clock was ahead."""
    from meterbook.books.admin import setting_back
    from meterbook.cli.output import amount
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms, to_datetime

    with books(data, database) as db:
        result = setting_back.set_back(db, SERVICE, setting_back.SetBackRequest(commit), now_ms)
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

    def post(
        target: Annotated[str, typer.Argument(metavar=field, help=about)],
        amount: Amount,
        org: Org = None,
        entry_id: EntryId = None,
        reason: Reason = None,
        new: New = False,
        data: Data = None,
        database: Database = None,
    ) -> None:
        from uuid import uuid4

        from meterbook.books.admin.entries import EntryRequest, post_entry
        from meterbook.cli import output
        from meterbook.core.scope import SERVICE
        from meterbook.core.times import now_ms
        from meterbook.ops.printed_ids import charged_event_id, with_whole_ids

        request = checked(
            EntryRequest,
            entry_id=entry_id or str(uuid4()),
            kind=kind,
            amount_micros=micros_in("amount", amount),
            org_id=org,
            reason=reason,
            **{field: target},
        )
        with books(data, database) as db:
            if request.event_id:
                request.event_id = charged_event_id(db, org, request.event_id)
            entry = post_entry(db, SERVICE, with_whole_ids(db, org, request, new), now_ms)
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

"""`budgets`."""

import sys
from typing import Annotated, Literal

import typer

from meterbook.cli.options import (
    Data,
    Database,
    Limit,
    New,
    Org,
    Token,
    Where,
    books,
    checked,
    group,
    micros_in,
    pairs,
    text,
)
from meterbook.core.errors import BadInput

BudgetId = Annotated[str, typer.Argument(metavar="ID", help="A name of your choice.")]

app = group("Limits on spend, and alerts as they near.")


@app.command("set")
def set_(
    budget_id: BudgetId,
    limit: Annotated[str | None, text("AMOUNT", "For each period. A balance has none.")] = None,
    period: Annotated[
        Literal["day", "week", "month", "total", "balance"], typer.Option(help="When it resets.")
    ] = "month",
    action: Annotated[
        Literal["block", "alert"], typer.Option(help="What happens at the limit.")
    ] = "block",
    where: Where = None,
    each: Annotated[str | None, text("DIMENSION", "Give each of its values the limit.")] = None,
    override: Annotated[
        list[str] | None, text("VALUE=AMOUNT", "Another limit for one of them.")
    ] = None,
    threshold: Annotated[
        list[int] | None, text("PERCENT", "Alert at these. Default: 80 and 100.")
    ] = None,
    channel: Annotated[list[str] | None, text("ID", "Alert only these. Default: all.")] = None,
    unpriced: Annotated[
        Literal["refuse", "allow"], typer.Option(help="For a model with no price.")
    ] = "refuse",
    new: New = False,
    org: Org = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Make a budget, or replace it whole."""
    from meterbook.books.admin.budgets import BudgetRequest, set_budget
    from meterbook.cli.output import printable
    from meterbook.core.scope import SERVICE
    from meterbook.ops.printed_ids import budget_with_whole_ids

    if limit is None and period != "balance":
        raise BadInput("--limit: is required")
    request = checked(
        BudgetRequest,
        org_id=org,
        period=period,
        action=action,
        limit_micros=None if limit is None else micros_in("--limit", limit),
        where=pairs("--where", where),
        each=each,
        overrides={
            value: micros_in("--override", given[-1])
            for value, given in pairs("--override", override).items()
        },
        thresholds=threshold,
        channels=channel,
        unpriced=unpriced,
        new=new,
    )
    with books(data, database) as db:
        set_budget(db, SERVICE, budget_id, budget_with_whole_ids(db, request))
    print(printable(f"Set the budget {budget_id}."))


@app.command("list")
def list_(
    to: Annotated[
        str | None, text("URL", "Ask this server. A user's token gets their own.")
    ] = None,
    token: Token = None,
    org: Org = None,
    limit: Limit = 1_000,
    json: Annotated[
        bool, typer.Option("--json", help="Print JSON on one line, as for a status bar.")
    ] = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show what each budget has spent, holds and has left."""
    import msgspec

    from meterbook.cli.output import amount, collect, print_page, printable
    from meterbook.core.paging import Page, Paging
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ops.importing.destinations import Remote
    from meterbook.reports.budgets.status import BudgetItem, list_budgets

    def ask(paging: Paging) -> Page[BudgetItem]:
        from urllib.parse import urlencode

        given = {"org_id": org, "limit": paging.limit, "cursor": paging.cursor}
        path = f"/v1/budgets?{urlencode({name: value for name, value in given.items() if value})}"
        return Remote(to or "", token or "").call(path, None, Page[BudgetItem])

    if to and not token:
        raise BadInput("--token: is required with --to")
    if to:
        page = collect(ask, limit)
    else:
        with books(data, database) as db:
            page = collect(lambda paging: list_budgets(db, SERVICE, org, paging, now_ms()), limit)
    if json:
        print(msgspec.json.encode(page).decode())
        return

    def row(b: BudgetItem) -> tuple[object, ...]:
        figures = [
            None if n is None else amount(n)
            for n in (b.limit_micros, b.spent_micros, b.held_micros, b.left_micros)
        ]
        return (
            b.id,
            b.value,
            b.period,
            b.action,
            *figures,
            *(at and at.date() for at in (b.resets_at, b.runs_out_at)),
        )

    print_page(page, False, "Id|For|Period|Action|Limit>|Spent>|Held>|Left>|Resets|Runs out", row)
    for problem in dict.fromkeys(f"{b.id}: {b.problem}" for b in page.items if b.problem):
        print(printable(problem), file=sys.stderr)


@app.command()
def remove(
    budget_id: BudgetId, org: Org = None, data: Data = None, database: Database = None
) -> None:
    """Remove a budget."""
    from meterbook.books.admin.budgets import remove_budget
    from meterbook.core.scope import SERVICE

    with books(data, database) as db:
        remove_budget(db, SERVICE, org, budget_id)
    print("Removed it.")

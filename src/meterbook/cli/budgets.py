"""`budgets` and `holds`."""

import sys
from typing import Annotated, Literal

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import Json, Limit, New, Org, OwnId, Where, group, micros_in, pairs, text
from meterbook.cli.output import amount, label, print_page, printable
from meterbook.core.errors import BadInput, NotFound

app = group("Limits on spend, and alerts as they near.")
holds = group("What budgets keep back for calls whose cost is not known.")


@app.command("set")
@routed(begins="if named")
def set_(
    api: Api,
    budget_id: OwnId,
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
    warn_below: Annotated[str | None, text("AMOUNT", "Alert when a balance is under it.")] = None,
    channel: Annotated[list[str] | None, text("ID", "Alert only these. Default: all.")] = None,
    unpriced: Annotated[
        Literal["refuse", "allow"], typer.Option(help="For a model with no price.")
    ] = "refuse",
    new: New = False,
    org: Org = None,
) -> None:
    """Make a budget, or replace it whole."""
    from meterbook.server.api.control_routes import set_budget

    if limit is None and period != "balance":
        raise BadInput("--limit: is required")
    limit_micros = None if limit is None else micros_in("--limit", limit)
    limits = {v: micros_in("--override", a[-1]) for v, a in pairs("--override", override).items()}
    # A key from a proxy's file, or someone with an override, may not have made a call yet.
    overridden = api.ids(org, each or "", list(limits), new, introduces=each != "team")
    api.call(
        set_budget,
        budget_id,
        org_id=org,
        period=period,
        action=action,
        limit_micros=limit_micros,
        where={
            name: api.ids(org, name, values, new, introduces=name == "key")
            for name, values in pairs("--where", where).items()
        },
        each=each,
        overrides=dict(zip(overridden, limits.values(), strict=True)),
        thresholds=threshold,
        warn_below_micros=None if warn_below is None else micros_in("--warn-below", warn_below),
        channels=channel,
        unpriced=unpriced,
        new=new,
    )
    print(printable(f"Set the budget {budget_id}."))


@app.command("list")
@routed()
def list_(
    api: Api,
    org: Org = None,
    limit: Limit = 1_000,
    json: Annotated[
        bool, typer.Option("--json", help="Print JSON on one line, as for a status bar.")
    ] = False,
) -> None:
    """Show what each budget has spent, holds and has left."""
    import msgspec

    from meterbook.reports.budgets.status import BudgetItem
    from meterbook.server.api.control_routes import list_budgets

    page = api.collect(list_budgets, limit, org_id=org)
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
@routed()
def remove(api: Api, budget_id: OwnId, org: Org = None) -> None:
    """Remove a budget."""
    from meterbook.server.api.control_routes import remove_budget

    api.call(remove_budget, budget_id, org_id=org)
    print("Removed it.")


@holds.command("list")
@routed()
def list_held(api: Api, org: Org = None, limit: Limit = 100, json: Json = False) -> None:
    """Show the holds that count under a budget now, the latest first."""
    from meterbook.server.api.control_routes import list_holds

    page = api.collect(list_holds, limit, org_id=org)
    print_page(
        page,
        json,
        "Id|Time|Account|Key|Model|Endpoint|Held>",
        lambda h: (
            h.id,
            h.occurred_at,
            label("account", h.account_id),
            label("key", h.key),
            h.model,
            h.endpoint,
            amount(h.held_micros),
        ),
    )


@holds.command()
@routed()
def release(
    api: Api,
    hold_ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="As `holds list` shows them.")
    ],
    org: Org = None,
) -> None:
    """Stop counting the worst case of some calls. Usage that comes later is still booked."""
    from meterbook.server.api.control_routes import release_hold

    missing = []
    for hold_id in hold_ids:
        try:
            api.call(release_hold, hold_id, org_id=org)
            print(f"Released {hold_id}.")
        except NotFound as error:
            missing.append(str(error))
    if missing:
        raise NotFound(". ".join(missing))

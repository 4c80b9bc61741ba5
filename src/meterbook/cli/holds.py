"""The command `holds`."""

from typing import Annotated

import typer

from meterbook.cli.options import Data, Database, Json, Limit, Org, books, group

app = group("What budgets keep back for calls whose cost is not known.")


@app.command("list")
def list_(
    org: Org = None,
    limit: Limit = 100,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show the holds that count under a budget now, the latest first."""
    from meterbook.cli.output import amount, collect, label, print_page
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.reports.budgets.holds import list_holds

    with books(data, database) as db:
        page = collect(lambda paging: list_holds(db, SERVICE, org, paging, now_ms()), limit)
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


@app.command()
def release(
    hold_ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="As `holds list` shows them.")
    ],
    org: Org = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Stop counting the worst case of some calls. Usage that comes later is still booked."""
    from meterbook.books.admin.holds import release_hold
    from meterbook.cli.output import amount
    from meterbook.core.errors import NotFound
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms

    missing = []
    with books(data, database) as db:
        for hold_id in hold_ids:
            try:
                micros = release_hold(db, SERVICE, org, hold_id, now_ms())
            except NotFound as error:
                missing.append(str(error))
                continue
            print(
                f"Released {hold_id}, which held {amount(micros)}."
                if micros
                else f"{hold_id} had been released."
            )
    if missing:
        raise NotFound(". ".join(missing))

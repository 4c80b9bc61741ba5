"""The command `holds`."""

from typing import Annotated

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import Json, Limit, Org, group

app = group("What budgets keep back for calls whose cost is not known.")


@app.command("list")
@routed()
def list_(
    api: Api,
    org: Org = None,
    limit: Limit = 100,
    json: Json = False,
) -> None:
    """Show the holds that count under a budget now, the latest first."""
    from meterbook.cli.output import amount, label, print_page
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


@app.command()
@routed()
def release(
    api: Api,
    hold_ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="As `holds list` shows them.")
    ],
    org: Org = None,
) -> None:
    """Stop counting the worst case of some calls. Usage that comes later is still booked."""
    from meterbook.core.errors import NotFound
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

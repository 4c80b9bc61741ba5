"""`sign-ins` and `audit`."""

from typing import Annotated

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import AnyOrg, Json, Limit, group

app = group("Who is signed in to the dashboard.")


@app.command("list")
@routed()
def list_(api: Api, org: AnyOrg = None, limit: Limit = 1_000, json: Json = False) -> None:
    """Show the sign-ins that have not ended."""
    from meterbook.cli.output import print_page
    from meterbook.server.api.control_routes import list_sign_ins

    print_page(
        api.collect(list_sign_ins, limit, org_id=org),
        json,
        "Id|Role|Org|Account|By|Label|Began",
        lambda s: (s.id, s.role, s.org_id, s.account_id, s.by, s.label, s.began_at),
    )


@app.command()
@routed()
def end(
    api: Api,
    sign_in_id: Annotated[str, typer.Argument(metavar="ID", help="As `sign-ins list` shows it.")],
) -> None:
    """Sign someone out."""
    from meterbook.server.api.control_routes import end_sign_in

    api.call(end_sign_in, sign_in_id)
    print("Ended it.")


@routed()
def audit(api: Api, org: AnyOrg = None, limit: Limit = 50, json: Json = False) -> None:
    """Show who changed what."""
    from meterbook.cli.output import print_page
    from meterbook.server.api.control_routes import list_changes

    page = api.collect(list_changes, limit, org_id=org)
    print_page(
        page, json, "When|Org|Who|Did|To", lambda c: (c.at, c.org_id, c.actor, c.action, c.subject)
    )

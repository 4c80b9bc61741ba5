"""`imports list` and `imports undo`."""

from typing import Annotated

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import (
    AnyOrg,
    Json,
    Limit,
    Reason,
    checked,
    group,
)
from meterbook.cli.output import amount, count, print_json, print_page
from meterbook.core.times import now_ms

app = group("What has been imported, and undoing it.")


@app.command("list")
@routed()
def list_(api: Api, org: AnyOrg = None, limit: Limit = 100, json: Json = False) -> None:
    """Show the imports, newest first."""

    from meterbook.server.api.month_end_routes import list_imports

    page = api.collect(list_imports, limit, org_id=org)
    print_page(
        page,
        json,
        "Id|Org|When|Name|Format|Added>|Already there>|State|Options",
        lambda i: (
            i.id,
            i.org_id,
            i.began_at,
            i.name,
            i.format,
            i.added,
            i.repeated,
            i.state,
            i.options,
        ),
    )


@app.command()
@routed()
def undo(
    api: Api,
    id_: Annotated[str, typer.Argument(metavar="ID")],
    commit: Annotated[bool, typer.Option("--commit", help="Do it.")] = False,
    org: AnyOrg = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Take an import out of every total, by corrections. Shows a preview."""
    from meterbook.books.admin.undoing import UndoRequest
    from meterbook.ops.importing.destinations import Books, Remote, undo_whole

    request = checked(UndoRequest, org_id=org, commit=commit, reason=reason)
    destination = Remote(api.to, api.token) if api.to else Books(api.here.db, now_ms)
    result = undo_whole(destination, id_, request)
    if json:
        print_json(result)
        return
    change = (
        f"{count(result.removed, 'execution')}, and {{}} spend by "
        f"{amount(result.spend_delta_micros, True)}"
    )
    print(
        f"Took out {change.format('changed')}."
        if commit
        else f"This would take out {change.format('change')}."
    )
    for number, meaning in (
        (result.reverted, "Back to their earlier figures"),
        (result.kept, "Staying, since another import has them too (see: meterbook imports list)"),
        (result.restored, "Counting again through another source"),
    ):
        if number:
            print(f"{meaning}: {number:,}")
    if not commit:
        print("To do it, add --commit.")

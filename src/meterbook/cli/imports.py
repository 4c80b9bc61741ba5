"""`imports list` and `imports undo`."""

from typing import Annotated

import typer

from meterbook.cli.options import (
    AnyOrg,
    Data,
    Database,
    Json,
    Limit,
    Reason,
    Token,
    books,
    checked,
    group,
    text,
)
from meterbook.core.errors import BadInput

app = group("What has been imported, and undoing it.")

To = Annotated[str | None, text("URL", "Ask this server, not the books here.")]


@app.command("list")
def list_(
    org: AnyOrg = None,
    limit: Limit = 100,
    json: Json = False,
    to: To = None,
    token: Token = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show the imports, newest first."""
    from urllib.parse import urlencode

    from meterbook.cli.output import collect, print_page
    from meterbook.core.paging import Page, Paging
    from meterbook.core.scope import SERVICE
    from meterbook.ops.importing.destinations import Remote
    from meterbook.ops.importing.history import ImportItem, list_imports

    def ask(paging: Paging) -> Page[ImportItem]:
        given = {"org_id": org, "limit": paging.limit, "cursor": paging.cursor}
        query = urlencode({name: value for name, value in given.items() if value})
        return Remote(to or "", _given(token)).call(f"/v1/imports?{query}", None, Page[ImportItem])

    if to:
        page = collect(ask, limit)
    else:
        with books(data, database) as db:
            page = collect(lambda paging: list_imports(db, SERVICE, org, paging), limit)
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
def undo(
    id_: Annotated[str, typer.Argument(metavar="ID")],
    commit: Annotated[bool, typer.Option("--commit", help="Do it.")] = False,
    org: AnyOrg = None,
    reason: Reason = None,
    json: Json = False,
    to: To = None,
    token: Token = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Take an import out of every total, by corrections. Shows a preview."""
    from meterbook.books.admin.undoing import UndoRequest
    from meterbook.cli.output import amount, count, print_json
    from meterbook.core.times import now_ms
    from meterbook.ops.importing.destinations import Books, Remote, undo_whole

    request = checked(UndoRequest, org_id=org, commit=commit, reason=reason)
    if to:
        result = undo_whole(Remote(to, _given(token)), id_, request)
    else:
        with books(data, database) as db:
            result = undo_whole(Books(db, now_ms), id_, request)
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


def _given(token: str | None) -> str:
    if not token:
        raise BadInput("--to: needs an admin's --token, or METERBOOK_TOKEN")
    return token

"""`sign-ins` and `audit`."""

from typing import Annotated

import typer

from meterbook.cli.options import AnyOrg, Data, Database, Json, Limit, books, group

app = group("Who is signed in to the dashboard.")


@app.command("list")
def list_(
    org: AnyOrg = None,
    limit: Limit = 1_000,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show the sign-ins that have not ended."""
    from meterbook.books.access.sessions import list_sign_ins
    from meterbook.cli.output import collect, print_page
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms

    with books(data, database) as db:
        page = collect(lambda paging: list_sign_ins(db, SERVICE, org, paging, now_ms()), limit)
    print_page(
        page,
        json,
        "Id|Role|Org|Account|By|Label|Began",
        lambda s: (s.id, s.role, s.org_id, s.account_id, s.by, s.label, s.began_at),
    )


@app.command()
def end(
    sign_in_id: Annotated[str, typer.Argument(metavar="ID", help="As `sign-ins list` shows it.")],
    data: Data = None,
    database: Database = None,
) -> None:
    """Sign someone out."""
    from meterbook.books.access.sessions import end_sign_in
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms

    with books(data, database) as db:
        end_sign_in(db, SERVICE, sign_in_id, now_ms())
    print("Ended it.")


def audit(
    org: AnyOrg = None,
    limit: Limit = 50,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show who changed what."""
    from meterbook.cli.output import collect, print_page
    from meterbook.core.scope import SERVICE
    from meterbook.storage.audit import list_changes

    with books(data, database) as db:
        page = collect(lambda paging: list_changes(db, SERVICE, org, paging), limit)
    print_page(
        page, json, "When|Org|Who|Did|To", lambda c: (c.at, c.org_id, c.actor, c.action, c.subject)
    )

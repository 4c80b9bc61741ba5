"""`tokens`."""

import sys
from typing import Annotated, Literal

import typer

from meterbook.cli.options import (
    AnyOrg,
    Data,
    Database,
    Json,
    Limit,
    New,
    Org,
    books,
    checked,
    group,
    text,
)

Account = Annotated[str | None, text("ID", "The person it is for. A user may read this account.")]
Key = Annotated[str | None, text("ID", "Narrow a user to one key.")]

Team = Annotated[str | None, text("NAME", "Narrow a viewer to one team.")]

app = group("Tokens for the API, and links to the dashboard.")


@app.command()
def create(
    role: Annotated[
        Literal["service", "admin", "viewer", "ingest", "proxy", "user"],
        typer.Option(help="What it may do."),
    ],
    org: Org = None,
    account: Account = None,
    key: Key = None,
    team: Team = None,
    label: Annotated[str | None, text("TEXT", "To know it by later.")] = None,
    new: New = False,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Make a token, and print it this once."""
    from meterbook.books.access.tokens import TokenRequest, create_token
    from meterbook.cli.output import print_json
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ops.printed_ids import with_whole_ids

    request = checked(
        TokenRequest, role=role, org_id=org, account_id=account, key=key, team=team, label=label
    )
    with books(data, database) as db:
        request = with_whole_ids(db, org, request, new, introduces=True)
        made = create_token(db, SERVICE, request, now_ms())
    if json:
        print_json(made)
    else:
        print(f"Made {made.id}. Keep the token: it cannot be shown again.", file=sys.stderr)
        print(made.token)


@app.command()
def link(
    role: Annotated[
        Literal["service", "admin", "viewer", "user"], typer.Option(help="Who it signs in as.")
    ] = "service",
    org: Org = None,
    account: Account = None,
    key: Key = None,
    team: Team = None,
    url: Annotated[
        str | None, text("ADDRESS", "The dashboard's. Default: the running server's.")
    ] = None,
    new: New = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Print a link that signs in to the dashboard. It works once, within 15 minutes."""
    from meterbook.books.access.sessions import create_link
    from meterbook.books.access.tokens import TokenRequest
    from meterbook.core.system.settings import load_settings
    from meterbook.core.times import now_ms
    from meterbook.ops.printed_ids import with_whole_ids
    from meterbook.transport.listening import dashboard_url

    request = checked(TokenRequest, role=role, org_id=org, account_id=account, key=key, team=team)
    url = url or dashboard_url(load_settings(data=data))
    if role == "service":
        print("This link gives every right, in every org. For less, see --role.", file=sys.stderr)
    with books(data, database) as db:
        request = with_whole_ids(db, org, request, new, introduces=True)
        print(url.rstrip("/") + create_link(db, request, now_ms()))


@app.command("list")
def list_(
    org: AnyOrg = None,
    limit: Limit = 1_000,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show the tokens, without their secrets."""
    from meterbook.books.access.tokens import list_tokens
    from meterbook.cli.output import collect, print_page
    from meterbook.core.scope import SERVICE

    with books(data, database) as db:
        page = collect(lambda paging: list_tokens(db, SERVICE, org, paging), limit)
    print_page(
        page,
        json,
        "Id|Role|Org|Account|Key|Label|Made|By|Revoked",
        lambda t: (
            t.id,
            t.role,
            t.org_id,
            t.account_id,
            t.key,
            t.label,
            t.created_at,
            t.made_by,
            t.revoked_at,
        ),
    )


@app.command()
def revoke(
    token_id: Annotated[str, typer.Argument(help="As `tokens list` shows it.")],
    data: Data = None,
    database: Database = None,
) -> None:
    """Revoke a token, at once and on every node."""
    from meterbook.books.access.tokens import revoke_token
    from meterbook.core.scope import SERVICE

    with books(data, database) as db:
        revoke_token(db, SERVICE, token_id)
    print(f"Revoked {token_id}.")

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
    Org,
    books,
    checked,
    group,
    text,
)

app = group("Tokens for the API.")


@app.command()
def create(
    role: Annotated[
        Literal["service", "admin", "ingest", "user"], typer.Option(help="What it may do.")
    ],
    org: Org = None,
    account: Annotated[str | None, text("ID", "The account that a user may read.")] = None,
    key: Annotated[str | None, text("ID", "Narrow a user to one key.")] = None,
    label: Annotated[str | None, text("TEXT", "To know it by later.")] = None,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Make a token, and print it this once."""
    from meterbook.access.scope import SERVICE
    from meterbook.access.tokens import TokenRequest, create_token
    from meterbook.cli.output import print_json

    request = checked(TokenRequest, role=role, org_id=org, account_id=account, key=key, label=label)
    with books(data, database) as db:
        new = create_token(db, SERVICE, request)
    if json:
        print_json(new)
    else:
        print(f"Made {new.id}. Keep the token: it cannot be shown again.", file=sys.stderr)
        print(new.token)


@app.command("list")
def list_(
    org: AnyOrg = None,
    limit: Limit = 1_000,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show the tokens, without their secrets."""
    from meterbook.access.scope import SERVICE
    from meterbook.access.tokens import list_tokens
    from meterbook.cli.output import collect, print_page

    with books(data, database) as db:
        page = collect(lambda paging: list_tokens(db, SERVICE, org, paging), limit)
    print_page(
        page,
        json,
        "Id|Role|Org|Account|Key|Label|Made|Revoked",
        lambda t: (
            t.id,
            t.role,
            t.org_id,
            t.account_id,
            t.key,
            t.label,
            t.created_at,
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
    from meterbook.access.scope import SERVICE
    from meterbook.access.tokens import revoke_token

    with books(data, database) as db:
        revoke_token(db, SERVICE, token_id)
    print(f"Revoked {token_id}.")

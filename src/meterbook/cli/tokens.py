"""`tokens`."""

import sys
from typing import Annotated, Literal

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import (
    AnyOrg,
    Json,
    Limit,
    New,
    Org,
    checked,
    group,
    text,
)

Account = Annotated[str | None, text("ID", "The person it is for. A user may read this account.")]
Key = Annotated[str | None, text("ID", "Narrow a user to one key.")]

Team = Annotated[str | None, text("NAME", "Narrow a viewer to one team.")]

app = group("Tokens for the API, and links to the dashboard.")


@app.command()
@routed(begins="if named")
def create(
    api: Api,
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
) -> None:
    """Make a token, and print it this once."""
    from meterbook.cli.output import print_json
    from meterbook.server.api.admin_routes import create_token

    made = api.call(
        create_token, role=role, label=label, **_holder(api, org, account, key, team, new)
    )
    if json:
        print_json(made)
    else:
        print(f"Made {made.id}. Keep the token: it cannot be shown again.", file=sys.stderr)
        print(made.token)


@app.command()
@routed()
def link(
    api: Api,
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
) -> None:
    """Print a link that signs in to the dashboard. It works once, within 15 minutes."""
    from meterbook.books.access.sessions import create_link
    from meterbook.books.access.tokens import TokenRequest
    from meterbook.core.errors import BadInput
    from meterbook.core.times import now_ms
    from meterbook.transport.listening import dashboard_url

    if api.to:
        raise BadInput("a link is made beside the books; from here, sign in with a token")
    request = checked(TokenRequest, role=role, **_holder(api, org, account, key, team, new))
    address = (url or dashboard_url(api.settings)).rstrip("/")
    print(address + create_link(api.here.db, request, now_ms()))
    if role == "service":
        print("This link gives every right, in every org. For less, see --role.", file=sys.stderr)


@app.command("list")
@routed()
def list_(
    api: Api,
    org: AnyOrg = None,
    limit: Limit = 1_000,
    json: Json = False,
) -> None:
    """Show the tokens, without their secrets."""
    from meterbook.cli.output import print_page
    from meterbook.server.api.admin_routes import list_tokens

    page = api.collect(list_tokens, limit, org_id=org)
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
@routed()
def revoke(
    api: Api,
    token_id: Annotated[str, typer.Argument(help="As `tokens list` shows it.")],
) -> None:
    """Revoke a token, at once and on every node."""
    from meterbook.server.api.admin_routes import revoke_token

    api.call(revoke_token, token_id)
    print(f"Revoked {token_id}.")


def _holder(
    api: Api, org: str | None, account: str | None, key: str | None, team: str | None, new: bool
) -> dict[str, str | None]:
    return {
        "org_id": org,
        "account_id": api.id(org, "account", account, new, introduces=True),
        "key": api.id(org, "key", key, new, introduces=True),
        "team": api.id(org, "team", team, new),
    }

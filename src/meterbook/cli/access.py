"""`tokens`, `sign-ins` and `audit`."""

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
from meterbook.cli.output import print_json, print_page
from meterbook.core.errors import BadInput
from meterbook.core.times import now_ms

Account = Annotated[str | None, text("ID", "The person it is for. A user may read this account.")]
Key = Annotated[str | None, text("ID", "Narrow a user to one key.")]

Team = Annotated[str | None, text("NAME", "Narrow a viewer to one team.")]

tokens = group("Tokens for the API, and links to the dashboard.")
sign_ins = group("Who is signed in to the dashboard.")


@tokens.command()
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
    from meterbook.server.api.admin_routes import create_token

    made = api.call(
        create_token, role=role, label=label, **_holder(api, org, account, key, team, new)
    )
    if json:
        print_json(made)
    else:
        print(f"Made {made.id}. Keep the token: it cannot be shown again.", file=sys.stderr)
        print(made.token)


@tokens.command()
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
    from meterbook.books.access.sign_ins import create_link
    from meterbook.books.access.tokens import TokenRequest
    from meterbook.transport.listening import dashboard_url

    if api.to:
        raise BadInput("a link is made beside the books; from here, sign in with a token")
    request = checked(TokenRequest, role=role, **_holder(api, org, account, key, team, new))
    address = (url or dashboard_url(api.settings)).rstrip("/")
    print(address + create_link(api.here.db, request, now_ms()))
    if role == "service":
        print("This link gives every right, in every org. For less, see --role.", file=sys.stderr)


@tokens.command("list")
@routed()
def list_(api: Api, org: AnyOrg = None, limit: Limit = 1_000, json: Json = False) -> None:
    """Show the tokens, without their secrets."""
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


@tokens.command()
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


@sign_ins.command("list")
@routed()
def list_sign_ins(api: Api, org: AnyOrg = None, limit: Limit = 1_000, json: Json = False) -> None:
    """Show the sign-ins that have not ended."""
    from meterbook.server.api import control_routes

    print_page(
        api.collect(control_routes.list_sign_ins, limit, org_id=org),
        json,
        "Id|Role|Org|Account|By|Label|Began",
        lambda s: (s.id, s.role, s.org_id, s.account_id, s.by, s.label, s.began_at),
    )


@sign_ins.command()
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
    from meterbook.server.api.control_routes import list_changes

    page = api.collect(list_changes, limit, org_id=org)
    print_page(
        page, json, "When|Org|Who|Did|To", lambda c: (c.at, c.org_id, c.actor, c.action, c.subject)
    )

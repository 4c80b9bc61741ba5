"""`directory`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import Json, Limit, New, Org, checked, group, text
from meterbook.cli.output import print_page, printable

if TYPE_CHECKING:
    from meterbook.books.owners.directory import Change

app = group(
    "Display names and teams. Accounts, keys, upstreams, providers and the org can be named."
)

Since = Annotated[str | None, text("TIME", "When teams change. Default: now.")]


@app.command("set")
@routed(begins=True)
def set_(
    api: Api,
    kind: Annotated[Literal["account", "key", "upstream", "provider", "org"], typer.Argument()],
    id_: Annotated[str, typer.Argument(metavar="ID", help="As the events give it.")],
    name: Annotated[str | None, text("TEXT", "The name to show.")] = None,
    team: Annotated[str | None, text("TEXT", "An account's team.")] = None,
    deleted: Annotated[
        bool | None, typer.Option("--deleted/--restored", help="A deleted account is offboarded.")
    ] = None,
    since: Since = None,
    new: New = False,
    org: Org = None,
) -> None:
    """Change one entry."""
    from meterbook.books.owners.directory import Change

    # Deleting or restoring introduces nobody.
    whole_id = api.id(org, kind, id_, new, introduces=deleted is None)
    team = api.id(org, "team", team, new, introduces=deleted is None)
    _apply(
        api,
        [checked(Change, kind=kind, id=whole_id, name=name, team=team, deleted=deleted)],
        since,
        org,
    )


@app.command()
@routed(begins=True)
def load(
    api: Api,
    file: Annotated[Path, typer.Argument(help="A CSV: id, and any of kind, name, team.")],
    since: Since = None,
    new: New = False,
    org: Org = None,
) -> None:
    """Change many entries, all or none."""
    from meterbook.ops.importing.directory_file import read_directory_file

    changes = read_directory_file(file, lambda message: print(printable(message), file=sys.stderr))
    _apply(api, api.rows_with_ids(org, changes, new), since, org)


@app.command("list")
@routed()
def list_(api: Api, org: Org = None, limit: Limit = 1_000, json: Json = False) -> None:
    """Show the entries."""
    from meterbook.server.api.admin_routes import list_directory

    page = api.collect(list_directory, limit, org_id=org)
    print_page(
        page,
        json,
        "Kind|Id|Name|Team|",
        lambda e: (e.kind, e.id, e.name, e.team, "deleted" * e.deleted),
    )


def _apply(api: Api, changes: "list[Change]", since: str | None, org: str | None) -> None:
    from meterbook.books.owners.directory import Changes
    from meterbook.server.api.admin_routes import change_directory

    result = api.call(change_directory, body=Changes(changes, org, since))
    print(f"Changed {result.changed:,}; {result.unchanged:,} already so.")

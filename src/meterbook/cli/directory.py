"""`directory`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from meterbook.cli.options import Data, Database, Json, Limit, New, Org, books, checked, group, text

if TYPE_CHECKING:
    from meterbook.books.owners.directory import Change
    from meterbook.storage.database import Database as Books

app = group("Display names and teams. Accounts, keys, upstreams and providers can be named.")

Since = Annotated[str | None, text("TIME", "When teams change. Default: now.")]


@app.command("set")
def set_(
    kind: Annotated[Literal["account", "key", "upstream", "provider"], typer.Argument()],
    id_: Annotated[str, typer.Argument(metavar="ID", help="As the events give it.")],
    name: Annotated[str | None, text("TEXT", "The name to show.")] = None,
    team: Annotated[str | None, text("TEXT", "An account's team.")] = None,
    deleted: Annotated[
        bool | None, typer.Option("--deleted/--restored", help="A deleted account is offboarded.")
    ] = None,
    since: Since = None,
    new: New = False,
    org: Org = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Change one entry."""
    from meterbook.books.owners.directory import Change
    from meterbook.ops.printed_ids import with_whole_ids

    change = checked(Change, kind=kind, id=id_, name=name, team=team, deleted=deleted)
    with books(data, database) as db:
        # Deleting or restoring introduces nobody.
        change = with_whole_ids(db, org, change, new, introduces=deleted is None)
        _apply(db, [change], since, org)


@app.command()
def load(
    file: Annotated[Path, typer.Argument(help="A CSV: id, and any of kind, name, team.")],
    since: Since = None,
    new: New = False,
    org: Org = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Change many entries, all or none."""
    from meterbook.cli.output import printable
    from meterbook.ops.importing.directory_file import read_directory_file
    from meterbook.ops.printed_ids import rows_with_whole_ids

    changes = read_directory_file(file, lambda message: print(printable(message), file=sys.stderr))
    with books(data, database) as db:
        _apply(db, rows_with_whole_ids(db, org, changes, new), since, org)


@app.command("list")
def list_(
    org: Org = None,
    limit: Limit = 1_000,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show the entries."""
    from meterbook.books.owners.directory import list_directory
    from meterbook.cli.output import collect, print_page
    from meterbook.core.scope import SERVICE

    with books(data, database) as db:
        page = collect(lambda paging: list_directory(db, SERVICE, org, paging), limit)
    print_page(
        page,
        json,
        "Kind|Id|Name|Team|",
        lambda e: (e.kind, e.id, e.name, e.team, "deleted" * e.deleted),
    )


def _apply(db: "Books", changes: "list[Change]", since: str | None, org: str | None) -> None:
    from meterbook.books.owners.directory import Changes, change_directory
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms

    result = change_directory(db, SERVICE, Changes(changes, org, since), now_ms)
    print(f"Changed {result.changed:,}; {result.unchanged:,} already so.")

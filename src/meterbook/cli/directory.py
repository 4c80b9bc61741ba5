"""`directory`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from meterbook.cli.options import Data, Database, Json, Limit, Org, books, checked, group, text

if TYPE_CHECKING:
    from meterbook.books.owners.directory import Change

app = group("Display names and teams. Accounts, keys, upstreams and providers can be named.")

Since = Annotated[str | None, text("TIME", "When teams change. Default: now.")]


@app.command("set")
def set_(
    kind: Annotated[Literal["account", "key", "upstream", "provider"], typer.Argument()],
    id_: Annotated[str, typer.Argument(metavar="ID", help="As the events give it.")],
    name: Annotated[str | None, text("TEXT", "The name to show.")] = None,
    team: Annotated[str | None, text("TEXT", "An account's team.")] = None,
    deleted: Annotated[
        bool | None, typer.Option("--deleted/--restored", help="It keeps its name either way.")
    ] = None,
    since: Since = None,
    org: Org = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Change one entry."""
    from meterbook.books.owners.directory import Change

    change = checked(Change, kind=kind, id=id_, name=name, team=team, deleted=deleted)
    _apply([change], since, org, data, database)


@app.command()
def load(
    file: Annotated[Path, typer.Argument(help="A CSV: id, and any of kind, name, team.")],
    since: Since = None,
    org: Org = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Change many entries, all or none."""
    from meterbook.ops.importing.directory_file import read_directory_file

    _apply(read_directory_file(file), since, org, data, database)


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


def _apply(
    changes: "list[Change]",
    since: str | None,
    org: str | None,
    data: str | None,
    database: str | None,
) -> None:
    from meterbook.books.owners.directory import Changes, change_directory
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ops.printed_ids import with_whole_ids

    with books(data, database) as db:
        changes = [with_whole_ids(db, org, change) for change in changes]
        result = change_directory(db, SERVICE, Changes(changes, org, since), now_ms)
    print(f"Changed {result.changed:,}; {result.unchanged:,} already so.")

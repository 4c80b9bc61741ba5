"""The options that commands share, and what they open."""

import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

import typer

from meterbook.core.dimensions import DIMENSIONS
from meterbook.core.errors import BadInput
from meterbook.core.money import to_micros
from meterbook.core.text import check_storable

if TYPE_CHECKING:
    from meterbook.storage.database import Database as Books

Checked = TypeVar("Checked")


def text(metavar: str, meaning: str, *names: str) -> object:
    return typer.Option(*names, metavar=metavar, help=meaning, show_default=False)


Data = Annotated[str | None, text("DIR", "The data folder. Default: this user's own.")]
Database = Annotated[
    str | None, text("URL", "postgresql://... Default: SQLite in the data folder.")
]
Listen = Annotated[str | None, text("HOST:PORT", "Default: 127.0.0.1:27300.")]
Timezone = Annotated[str | None, text("ZONE", "The zone of new books. Default: this machine's.")]
Org = Annotated[str | None, text("ID", "The org. Default: default.")]
AnyOrg = Annotated[str | None, text("ID", "The org. Default: all.")]
Start = Annotated[str | None, text("TIME", "From a time, a date, today, yesterday, 5h or 7d.")]
End = Annotated[str | None, text("TIME", "Up to, but not including, this. Written like --start.")]
Where = Annotated[list[str] | None, text("DIMENSION=VALUE", "Only what matches. Can be repeated.")]
BREAKDOWNS = f"{', '.join(DIMENSIONS)}, team, session or tag.NAME"
By = Annotated[str | None, text("DIMENSION", f"Break down by one, or two as a,b: {BREAKDOWNS}.")]
To = Annotated[str | None, text("URL", "A server, not the books here. Also METERBOOK_TO.", "--to")]
Token = Annotated[
    str | None, typer.Option("--token", envvar="METERBOOK_TOKEN", metavar="TOKEN", help="For --to.")
]
Month = Annotated[str, text("YYYY-MM", "The month.")]
DateOrder = Annotated[
    Literal["dmy", "mdy"] | None, typer.Option(help="How to read a date like 01/02/2026.")
]
DecimalMark = Annotated[
    Literal[".", ","] | None, typer.Option(help="How to read a number like 1,234.")
]
OwnId = Annotated[str, typer.Argument(metavar="ID", help="A name of your choice.")]
Reason = Annotated[str | None, text("TEXT", "Kept with each ledger entry made.")]
Limit = Annotated[int, typer.Option(min=1, metavar="N", help="At most this many.")]
New = Annotated[
    bool, typer.Option("--new", help="Take the names as they are, even if they are not known.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, as the API gives it.")]


def say(line: str) -> None:
    print(line, flush=True)


def group(meaning: str) -> typer.Typer:
    # Plain help: drawing it with Rich would double the time that `--help` takes.
    return typer.Typer(
        help=meaning,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


@contextmanager
def books(data: str | None, database: str | None, may_begin: bool = True) -> Iterator["Books"]:
    """Open the books. If they are new, say so, or a mistyped folder would go unnoticed."""
    from meterbook.core.system.settings import load_settings
    from meterbook.ops.opening import NoBooks, open_books

    settings = load_settings(data=data, database=database)
    with ExitStack() as stack:
        try:
            db, is_new = stack.enter_context(open_books(settings, may_begin=False)), False
        except NoBooks:
            if not may_begin:
                raise
            db, is_new = stack.enter_context(open_books(settings)), True
        yield db
    if is_new:
        place = "that database" if settings.database else settings.folder
        begun = f"There were no books in {place}, so new ones were begun."
        print(begun, "For a server's books, give --to.", file=sys.stderr)


def pairs(option: str, given: list[str] | None) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for pair in given or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise BadInput(f"{option}: {pair!r} is not NAME=VALUE")
        found.setdefault(name, []).append(value)
    return found


def checked(kind: type[Checked], /, **fields: object) -> Checked:
    """A request built from options, held to the same limits as one sent to the API."""
    from meterbook.core.converting import convert

    for name, value in fields.items():
        check_storable(name, value)
    return convert({name: value for name, value in fields.items() if value is not None}, kind)


def micros_in(option: str, given: str) -> int:
    from decimal import Decimal

    if not re.fullmatch(r"[+-]?[0-9]{1,15}(\.[0-9]{1,6})?", given):
        raise BadInput(f"{option}: {given!r} is not a decimal like 12.50, with at most six places")
    return to_micros(Decimal(given))

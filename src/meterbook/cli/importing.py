"""`import`."""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from meterbook.cli.options import Data, Database, Org, Timezone, pairs, text
from meterbook.errors import BadInput

if TYPE_CHECKING:
    from meterbook.calendar import Calendar
    from meterbook.importer import Imported
    from meterbook.stats.diagnostics import Diagnostics


def import_(
    path: Annotated[Path, typer.Argument(help="A CSV, JSON Lines or Parquet file.")],
    format_: Annotated[
        Literal["table"], typer.Option("--format", help="What the file holds.")
    ] = "table",
    org: Org = None,
    map_: Annotated[
        list[str] | None, text("FIELD=COLUMN", "Read a field from this column.", "--map")
    ] = None,
    set_: Annotated[
        list[str] | None, text("FIELD=VALUE", "Give every row this value.", "--set")
    ] = None,
    since: Annotated[str | None, text("TIME", "Leave out rows before this.")] = None,
    until: Annotated[str | None, text("TIME", "Leave out rows from this on.")] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(help="How to read a date like 01/02/2026.")
    ] = None,
    decimal_mark: Annotated[
        Literal[".", ","] | None, typer.Option(help="How to read a number like 1,234.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the rows; store none.")] = False,
    timezone: Timezone = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Load calls from a file. Running it again adds nothing."""
    from meterbook.access.scope import SERVICE
    from meterbook.books import first_calendar, open_books, store_unknown_keys
    from meterbook.cli.output import printable, progress_bar
    from meterbook.importer import import_records
    from meterbook.installation import read_installation
    from meterbook.settings import load_settings
    from meterbook.sources.table.events import TableOptions, read_table
    from meterbook.sources.table.mapping import FieldMap
    from meterbook.stats.diagnostics import diagnostics
    from meterbook.stats.query import RangeSelection
    from meterbook.times import LAST_MS, now_ms

    def warn(line: str) -> None:
        print(printable(line), file=sys.stderr)

    settings = load_settings(data=data, database=database, timezone=timezone)
    fixed = _one_each("--set", set_) | ({"org_id": org} if org else {})
    fields = FieldMap(_one_each("--map", map_), fixed)
    path.stat()
    with ExitStack() as stack:
        db = None
        if dry_run and not settings.database and not settings.sqlite_path.exists():
            calendar = first_calendar(settings)
        else:
            db = stack.enter_context(open_books(settings))
            with db.read() as tx:
                calendar = read_installation(tx).calendar
        db = None if dry_run else db
        if db and settings.unknown_keys:
            store_unknown_keys(db, settings.unknown_keys)
        since_ms = calendar.parse("--since", since) if since else 0
        until_ms = calendar.parse("--until", until) if until else LAST_MS
        before = diagnostics(db, SERVICE, RangeSelection(), now_ms()) if db else None
        with progress_bar(printable(path.name)) as progress:
            options = TableOptions(fields, calendar.zone, date_order, decimal_mark)
            records = read_table(path, options, progress, warn)
            result = import_records(
                db, records, (since_ms, until_ms), now_ms, lambda at, why: warn(f"{at}: {why}")
            )
        _summarize(result, calendar, dry_run)
        if db and before:
            _point_out(before, diagnostics(db, SERVICE, RangeSelection(), now_ms()))
    if result.rejected:
        raise typer.Exit(1)


def _one_each(option: str, given: list[str] | None) -> dict[str, str]:
    found = pairs(option, given)
    for name, values in found.items():
        if len(values) > 1:
            raise BadInput(f"{option}: {name} is given twice")
    return {name: values[0] for name, values in found.items()}


def _summarize(result: "Imported", calendar: "Calendar", dry_run: bool) -> None:
    from meterbook.cli.output import count

    sound = result.read - result.rejected - result.out_of_range
    parts = [f"{sound:,} sound, none stored"]
    if not dry_run:
        parts = [f"{result.added:,} added", f"{result.already_there:,} already there"]
    parts.append(f"{result.rejected:,} rejected")
    if result.out_of_range:
        parts.append(f"{result.out_of_range:,} outside the range")
    print(f"Read {count(result.read, 'row')}: {', '.join(parts)}.")
    if result.first_ms and result.last_ms:
        first, last = (calendar.local(ms) for ms in (result.first_ms, result.last_ms))
        print(
            f"They hold {count(result.tokens, 'token')}, from {first:%Y-%m-%d %H:%M:%S} "
            f"to {last:%Y-%m-%d %H:%M:%S} ({calendar.name})."
        )


def _point_out(before: "Diagnostics", after: "Diagnostics") -> None:
    """What was stored, but is not in the totals as the file has it."""
    for name, meaning in (
        ("dead_letters", "became dead letters; see: meterbook dead-letters list"),
        ("retrying_events", "could not be projected, and will be tried again"),
        ("open_reviews", "need a review; see: meterbook reviews list"),
        ("conflicts", "differ from the stored event with the same id, which stands"),
    ):
        if (more := getattr(after, name) - getattr(before, name)) > 0:
            print(f"{more:,} {meaning}")

"""`verify`, `rebuild`, `archive`, `backup` and `restore`."""

import sys
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from meterbook.cli.options import Data, Database, End, Start, books, text
from meterbook.cli.output import count, printable, progress_bar
from meterbook.core.errors import BadInput, Conflict
from meterbook.core.scope import SERVICE
from meterbook.core.times import DAY_MS, LAST_MS, now_ms

_BREACHES_SHOWN_MAX = 1_000


def verify(data: Data = None, database: Database = None) -> None:
    """Check that the books add up. Exits 1 and names each breach if not."""
    from meterbook.ops.verify.invariants import find_breaches
    from meterbook.reports.stats.diagnostics import diagnostics
    from meterbook.reports.stats.query import RangeSelection

    with books(data, database, may_begin=False) as db:
        breaches = list(islice(find_breaches(db), _BREACHES_SHOWN_MAX))
        state = diagnostics(db, SERVICE, RangeSelection(), now_ms())
    for breach in breaches:
        print(printable(breach))
    if breaches:
        more = " or more" if len(breaches) == _BREACHES_SHOWN_MAX else ""
        print(f"error: the books do not add up: {len(breaches):,}{more} found", file=sys.stderr)
        raise typer.Exit(1)
    print(
        f"The books add up: {count(state.head_seq, 'projection event')} checked, "
        f"{count(state.pending_events, 'event')} waiting, "
        f"{count(state.dead_letters, 'dead letter')}."
    )


def rebuild(
    kind: Annotated[list[str] | None, text("NAME", "Only this rollup. Default: all five.")] = None,
    start: Start = None,
    end: End = None,
    timezone: Annotated[str | None, text("ZONE", "Move the books' days to this zone.")] = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Make the statistics again from the log. The server can keep running."""
    from msgspec.structs import replace

    from meterbook.core.calendar import calendar_for
    from meterbook.core.system.settings import load_settings
    from meterbook.ops.opening import open_books
    from meterbook.ops.pipeline.folding import fold_all
    from meterbook.reports.rollups.kinds import ROLLUPS
    from meterbook.reports.rollups.rebuild import Rebuild
    from meterbook.storage.installation import read_installation
    from meterbook.storage.log.loading import start_afresh

    names = [rollup.name for rollup in ROLLUPS]
    if set(kind or ()) - set(names):
        raise BadInput(f"--kind: must be one of {', '.join(names)}")
    rollups = [rollup for rollup in ROLLUPS if rollup.name in (kind or names)]
    zone = calendar_for(timezone, "timezone") if timezone else None
    settings = replace(load_settings(data=data, database=database), timezone=None)
    with open_books(settings, may_begin=False) as db:
        with db.read() as tx:
            calendar = read_installation(tx).calendar
        within = None
        if start or end:
            start_ms = calendar.parse_edge("start", start, now_ms()) if start else 0
            within = (start_ms, calendar.parse_edge("end", end, now_ms()) if end else LAST_MS)
            if within[0] > within[1]:
                raise BadInput("start: is after end")
        with progress_bar("Rebuilding") as progress:
            Rebuild(db, now_ms, progress).run(rollups, within, zone)
            if db.clickhouse and not (kind or within):
                start_afresh(db)
            _refuse(fold_all(db, now_ms, progress))
    print(f"Rebuilt {', '.join(r.name for r in rollups)}. Days are in {(zone or calendar).name}.")


def archive(
    before: Annotated[str, text("DATE", "Archive what occurred before this date.")],
    data: Data = None,
    database: Database = None,
) -> None:
    """Move old raw events into Parquet files. Every answer stays the same."""
    from meterbook.books.projector.worker import project_all
    from meterbook.core.system.settings import load_settings
    from meterbook.ops.archive.archiving import archive_raw_events
    from meterbook.ops.archive.deleting import delete_old_events
    from meterbook.ops.opening import check_segment_folder, open_books
    from meterbook.ops.pipeline.folding import fold_all
    from meterbook.storage.installation import read_installation
    from meterbook.storage.log.sealing import seal_lost_again, seal_so_far

    settings = load_settings(data=data, database=database)
    with open_books(settings, may_begin=False) as db:
        check_segment_folder(db, settings)
        with db.read() as tx:
            before_ms = read_installation(tx).calendar.parse("before", before)
        project_all(db, now_ms)
        seal_lost_again(db)
        seal_so_far(db)
        _refuse(fold_all(db, now_ms))
        if settings.raw_days:
            deleted = sum(delete_old_events(db, now_ms() - settings.raw_days * DAY_MS))
            print(f"Deleted {count(deleted, 'raw event')} older than raw_days.")
        archived = sum(archive_raw_events(db, before_ms))
    print(f"Archived {count(archived, 'raw event')}.")
    if archived:
        print(f"The files in {db.archive} are now the only copy. Back them up.")


def backup(
    folder: Annotated[str, typer.Argument(help="A new or empty folder, or s3://BUCKET/PREFIX.")],
    data: Data = None,
    database: Database = None,
) -> None:
    """Copy the books and their archive, and verify the copy. The server can keep running."""
    from meterbook.core.system.settings import load_settings
    from meterbook.ops.backups.copying import make_backup, note_backup
    from meterbook.ops.backups.manifest import read_manifest
    from meterbook.ops.opening import check_archive_is_here, open_books
    from meterbook.storage.places import place_at

    settings = load_settings(data=data, database=database)
    with open_books(settings, may_begin=False) as db:
        check_archive_is_here(db, settings)
        breach = make_backup(db, place := place_at(folder, Path()), now_ms(), settings.folder)
        note_backup(db, place)
    size = count(read_manifest(place).event_seq, "projection event")
    _report(f"Backed up {size} to {folder}", breach)


def restore(
    folder: Annotated[str, typer.Argument(help="A backup, from either database.")],
    data: Data = None,
    database: Database = None,
) -> None:
    """Fill new books from a backup, and verify them."""
    from msgspec.structs import replace

    from meterbook.core.system.settings import load_settings
    from meterbook.ops.backups.copying import fetched, note_backup, restore_backup
    from meterbook.ops.backups.manifest import check_backup
    from meterbook.ops.opening import open_books
    from meterbook.storage.places import place_at

    settings = replace(load_settings(data=data, database=database), timezone=None, currency=None)
    with fetched(place := place_at(folder, Path()), settings.folder) as local:
        made_at = check_backup(local).created_at
        with open_books(settings) as db:
            breach = restore_backup(local, db)
            note_backup(db, place)
    _report(f"Restored the books of {made_at:%Y-%m-%d %H:%M:%S} UTC", breach)
    print(
        "If you have revoked a key or a token since then, or offboarded or erased anyone, "
        "do so again.",
        file=sys.stderr,
    )


def _refuse(failures: list[str]) -> None:
    if failures:
        raise Conflict(failures[0])


def _report(done: str, breach: str | None) -> None:

    if breach:
        raise Conflict(f"{done}, but the books do not add up: {printable(breach)}")
    print(f"{done}, and verified.")

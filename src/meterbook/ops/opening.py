"""Opens the books. It makes them on the first start, and upgrades those of an older version."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tzlocal import get_localzone_name

from meterbook.core.calendar import Calendar, calendar_for
from meterbook.core.errors import BadInput, Conflict, NotFound
from meterbook.core.system.settings import Settings, UnknownKeys
from meterbook.ops.upgrading.upgrade import upgrade
from meterbook.reports.rollups.kinds import ROLLUPS
from meterbook.storage.archived import stored_files
from meterbook.storage.database import Database, database_of
from meterbook.storage.installation import (
    begin_books,
    change_installation,
    has_begun,
    read_installation,
)
from meterbook.storage.schema import (
    checkpoints,
)


class NoBooks(NotFound):
    pass


@contextmanager
def open_books(settings: Settings, may_begin: bool = True) -> Iterator[Database]:
    """Where there are no books yet, make them if `may_begin` is true, and otherwise fail."""
    if settings.timezone:
        calendar_for(settings.timezone, "timezone")
    if settings.currency and not re.fullmatch("[A-Za-z]{3}", settings.currency):
        raise BadInput("currency: must be a three-letter code such as USD")
    if os.environ.get("DATABASE_DSN") and not settings.may_have_books:
        raise Conflict(
            "DATABASE_DSN is set, and is not read. If it names your books, rename it to "
            "METERBOOK_DATABASE. To begin new books in SQLite, unset it"
        )
    if not (may_begin or settings.may_have_books):
        raise NoBooks(f"there are no books in {settings.folder}; give --data or --database")
    settings.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(database_of(settings)) as db:
        upgrade(db)
        with db.read() as tx:
            is_new = not has_begun(tx)
        if is_new and not may_begin:
            raise NoBooks("there are no books in that database")
        if is_new:
            _begin(db, settings)
        _refuse_other_settings(db, settings)
        yield db


def first_calendar(settings: Settings) -> Calendar:
    """The calendar of new books: in the zone of the settings, or else in this machine's."""
    try:
        return calendar_for(settings.timezone or get_localzone_name() or "UTC", "timezone")
    except LookupError:
        raise BadInput("timezone: this machine's zone has no name; give --timezone") from None


def store_unknown_keys(db: Database, policy: UnknownKeys) -> None:
    """Store the policy, so that an import beside the server decides owners as the server does."""
    with db.write() as tx:
        change_installation(tx, unknown_keys=policy)


def store_segment_folder(db: Database) -> None:
    """Record where the server keeps its Parquet files, for `check_segment_folder`."""
    with db.write() as tx:
        change_installation(tx, segment_folder=str(db.archive))


def check_segment_folder(db: Database, settings: Settings) -> None:
    """Refuse a folder for Parquet files that is not the server's.

    A database URL does not say where the files are, and it is easy to forget `--data`.
    """
    with db.read() as tx:
        served = read_installation(tx).segment_folder
    is_same = not served or Path(served).resolve() == db.archive.folder.resolve()
    if settings.database and not settings.archive_dir and not is_same:
        raise Conflict(
            f"the server keeps its files in {served}, not {db.archive}; give the same "
            "--data, or set archive_dir"
        )


def check_archive_is_here(db: Database, settings: Settings) -> None:
    """Refuse a folder that is not the server's, but only if archived files are missing from it.

    Other Parquet files are copies of what the database holds, so their absence does no harm.
    """
    with db.read() as tx:
        files = stored_files(tx, only_copies=True)
    if not all((db.archive.folder / file.file_name).exists() for file in files):
        check_segment_folder(db, settings)


def _begin(db: Database, settings: Settings) -> None:
    with db.write() as tx:
        begin_books(tx, (settings.currency or "USD").upper(), first_calendar(settings).name)
        for rollup in ROLLUPS:
            tx.insert_once(checkpoints, name=rollup.name, version=rollup.version)


def _refuse_other_settings(db: Database, settings: Settings) -> None:
    with db.read() as tx:
        stored = read_installation(tx)
    if settings.timezone and settings.timezone != stored.calendar.name:
        raise Conflict(
            f"these books keep their days in {stored.calendar.name}; to change that, run: "
            f"meterbook rebuild --timezone {settings.timezone}"
        )
    if settings.currency and settings.currency.upper() != stored.currency:
        raise Conflict(f"these books are in {stored.currency}, and a currency cannot be changed")

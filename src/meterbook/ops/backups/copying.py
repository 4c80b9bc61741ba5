"""Makes and restores backups. One format serves both databases, so it leads from either."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from sqlalchemy import func, select

from meterbook.core.errors import Conflict, Unavailable
from meterbook.core.system.disk import sync_folder
from meterbook.core.times import to_datetime
from meterbook.ops.backups.manifest import (
    BOOKS_FILE,
    MANIFEST_FILE,
    SEGMENT_FOLDER,
    check_backup,
    read_manifest,
    write_manifest,
)
from meterbook.ops.upgrading.upgrade import upgrade
from meterbook.ops.verify.invariants import find_breaches
from meterbook.storage import schema
from meterbook.storage.archive import Archive
from meterbook.storage.archived import stored_files
from meterbook.storage.database import Database
from meterbook.storage.log.head import read_head
from meterbook.storage.log.sealing import seal_lost_again
from meterbook.storage.places import Folder, Place
from meterbook.storage.transaction import Transaction

# Books that have none of these have only been started, and a restore may replace them.
_SIGNS_OF_USE = (
    schema.event_keys,
    schema.book_rows,
    schema.control_events,
    schema.prices,
    schema.directory,
    schema.budgets,
    schema.markups,
    schema.fixed_costs,
    schema.channels,
    schema.bill_lines,
)


def make_backup(
    db: Database, target: Place, now_ms: int, scratch: Path, if_unsound: Place | None = None
) -> str | None:
    """One snapshot, taken while the server runs. Return the first breach in it, if it has any.

    Books with a breach are backed up all the same, for they may be all that there is. One for S3
    is first made in `scratch`.
    """
    if isinstance(target, Folder):
        target = Folder(target.path.resolve())
        if os.path.ismount(target.path):
            raise Conflict(f"{target}: is a mount point; name a new folder inside it")
        scratch = target.path.parent
    if target.names() or (isinstance(target, Folder) and target.path.is_file()):
        raise Conflict(f"{target}: is there already, and is not an empty folder")
    scratch.mkdir(parents=True, exist_ok=True)
    seal_lost_again(db)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=scratch) as parent:
        breach = _write(db, made := Path(parent) / "backup", now_ms)
        target = if_unsound if breach and if_unsound else target
        if isinstance(target, Folder):
            made.replace(target.path)
            sync_folder(scratch)
        else:
            for name in (*read_manifest(Folder(made)).sha256, MANIFEST_FILE):
                target.upload(made / name, name)
    return breach


def note_backup(db: Database, place: Place) -> None:
    """So that an erasure can name it. A replica cannot be told."""
    with suppress(Unavailable), db.write() as tx:
        tx.insert_new(schema.backups, [(where_is(place),)])


def where_is(place: Place) -> str:
    return str(place.path.resolve() if isinstance(place, Folder) else place)


def _write(db: Database, folder: Path, now_ms: int) -> str | None:
    (folder / SEGMENT_FOLDER).mkdir(parents=True)
    folder.chmod(0o700)
    is_copied = db.copy_as_sqlite(folder / BOOKS_FILE)
    with closing(_open(folder)) as copy:
        if not is_copied:
            upgrade(copy)
            with db.read() as source, copy.write() as tx:
                _copy_tables(source, tx)
        _copy_files(copy, db.archive, copy.archive)
        breach = _first_breach(copy)
        with copy.read() as tx:
            books_id, head = tx.value(select(schema.installation.c.books_id)), read_head(tx)
    for lock in folder.glob(f"{BOOKS_FILE}-*"):
        lock.unlink()
    write_manifest(folder, to_datetime(now_ms), books_id, head.event_seq)
    return breach


@contextmanager
def fetched(backup: Place, scratch: Path) -> Iterator[Path]:
    """The backup as a local folder."""
    if isinstance(backup, Folder):
        yield backup.path
        return
    names = (*read_manifest(backup).sha256, MANIFEST_FILE)
    scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".fetching-", dir=scratch) as folder:
        (Path(folder) / SEGMENT_FOLDER).mkdir()
        for name in names:
            inner = SEGMENT_FOLDER if name.startswith(f"{SEGMENT_FOLDER}/") else ""
            backup.download(name, Path(folder) / inner / Path(name).name)
        yield Path(folder)


def restore_backup(backup: Path, db: Database) -> str | None:
    """Into unused books, in one transaction. Return the first breach in the result, if any."""
    check_backup(backup)
    with db.read() as tx:
        _refuse_if_used(tx)
    db.archive.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".restoring-", dir=db.archive.folder) as scratch:
        # A copy, since an older backup must be migrated, and the backup itself never changes.
        shutil.copyfile(backup / BOOKS_FILE, Path(scratch) / BOOKS_FILE)
        (Path(scratch) / SEGMENT_FOLDER).mkdir()
        for file in (backup / SEGMENT_FOLDER).glob("*.parquet"):
            (Path(scratch) / SEGMENT_FOLDER / file.name).symlink_to(file.resolve())
        with closing(_open(Path(scratch))) as copy:
            upgrade(copy)
            _copy_files(copy, copy.archive, db.archive)
            with copy.read() as source, db.write_alone() as tx:
                tx.keep_writers_out(schema.metadata.sorted_tables)
                _refuse_if_used(tx)
                _copy_tables(source, tx)
                tx.execute(schema.installation.update().values(segment_folder=str(db.archive)))
    return _first_breach(db)


def _open(folder: Path) -> Database:
    return Database(f"sqlite:///{folder / BOOKS_FILE}", Archive(folder / SEGMENT_FOLDER))


def _refuse_if_used(tx: Transaction) -> None:
    if any(tx.row(select(table).limit(1)) for table in _SIGNS_OF_USE):
        raise Conflict("these books are in use; restore into a new --data folder or database")


def _copy_tables(source: Transaction, target: Transaction) -> None:
    for table in schema.metadata.sorted_tables:
        if table not in _SIGNS_OF_USE:
            target.execute(table.delete())
        if table is schema.clickhouse_loads:
            continue  # it is about what the original is doing
        for page in source.pages(select(table), 2_000):
            target.insert(table, [tuple(row) for row in page])
        # The ids of archived events must not be given again.
        of_events = [schema.event_keys.c.ods_id, schema.undone_events.c.ods_id]
        serials = [table.autoincrement_column, *(of_events if table is schema.raw_batches else ())]
        lasts = [source.value(select(func.max(each))) for each in serials if each is not None]
        target.note_bulk_load(table, max(filter(None, lasts), default=None))


def _copy_files(books: Database, source: Archive, target: Archive) -> None:
    """A file that is lost or damaged is skipped here. The check that follows reports it."""
    with books.read() as tx:
        files = [file._replace(file_name=Path(file.file_name).name) for file in stored_files(tx)]
    for file in filter(source.is_readable, files):
        temporary = target.folder / f".writing-{file.file_name}"
        shutil.copyfile(source.folder / file.file_name, temporary)
        temporary.replace(target.folder / file.file_name)
        target.keep(file)


def _first_breach(db: Database) -> str | None:
    with closing(find_breaches(db)) as breaches:
        return next(breaches, None)

"""Makes and restores backups. One format serves both databases, so it leads from either."""

import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from sqlalchemy import func, select

from meterbook.core.errors import Conflict
from meterbook.core.system.syncing import sync_folder
from meterbook.core.times import to_datetime
from meterbook.ops.backups.manifest import BOOKS_FILE, SEGMENT_FOLDER, check_backup, write_manifest
from meterbook.ops.upgrading.upgrade import upgrade
from meterbook.ops.verify.invariants import find_breaches
from meterbook.storage import schema
from meterbook.storage.database import Database
from meterbook.storage.log.head import read_head
from meterbook.storage.log.sealing import seal_lost_again
from meterbook.storage.transaction import Transaction

# Books that have none of these have only been started, and a restore may replace them.
_SIGNS_OF_USE = (
    schema.event_keys,
    schema.ledger,
    schema.control_events,
    schema.prices,
    schema.directory,
)


def make_backup(db: Database, target: Path, now_ms: int) -> str | None:
    """One snapshot, taken while the server runs. Return the first breach in it, if it has any.

    Books with a breach are backed up all the same, for they may be all that there is.
    """
    target = target.resolve()
    if os.path.ismount(target):
        raise Conflict(f"{target}: is a mount point; name a new folder inside it")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise Conflict(f"{target}: is there already, and is not an empty folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    seal_lost_again(db)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=target.parent) as scratch:
        temporary = Path(scratch) / "backup"
        (temporary / SEGMENT_FOLDER).mkdir(parents=True)
        temporary.chmod(0o700)
        is_copied = db.copy_as_sqlite(temporary / BOOKS_FILE)
        with closing(_open(temporary)) as copy:
            if not is_copied:
                upgrade(copy)
                with db.read() as source, copy.write() as tx:
                    _copy_tables(source, tx)
            _copy_files(copy, db.segment_folder, copy.segment_folder)
            breach = _first_breach(copy)
            with copy.read() as tx:
                books_id, event_seq = (
                    tx.value(select(schema.installation.c.books_id)),
                    read_head(tx).event_seq,
                )
        for lock in temporary.glob(f"{BOOKS_FILE}-*"):
            lock.unlink()
        write_manifest(temporary, to_datetime(now_ms), books_id, event_seq)
        temporary.replace(target)
    sync_folder(target.parent)
    return breach


def restore_backup(backup: Path, db: Database) -> str | None:
    """Into unused books, in one transaction. Return the first breach in the result, if any."""
    check_backup(backup)
    with db.read() as tx:
        _refuse_if_used(tx)
    db.segment_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".restoring-", dir=db.segment_folder) as scratch:
        # A copy, since an older backup must be migrated, and the backup itself never changes.
        shutil.copyfile(backup / BOOKS_FILE, Path(scratch) / BOOKS_FILE)
        with closing(_open(Path(scratch))) as copy:
            upgrade(copy)
            _copy_files(copy, backup / SEGMENT_FOLDER, db.segment_folder)
            with copy.read() as source, db.write_alone() as tx:
                tx.keep_writers_out(schema.metadata.sorted_tables)
                _refuse_if_used(tx)
                _copy_tables(source, tx)
                tx.execute(
                    schema.installation.update().values(segment_folder=str(db.segment_folder))
                )
    return _first_breach(db)


def _open(folder: Path) -> Database:
    return Database(f"sqlite:///{folder / BOOKS_FILE}", folder / SEGMENT_FOLDER)


def _refuse_if_used(tx: Transaction) -> None:
    if any(tx.row(select(table).limit(1)) for table in _SIGNS_OF_USE):
        raise Conflict("these books are in use; restore into a new --data folder or database")


def _copy_tables(source: Transaction, target: Transaction) -> None:
    for table in schema.metadata.sorted_tables:
        if table not in _SIGNS_OF_USE:
            target.execute(table.delete())
        for page in source.pages(select(table), 2_000):
            target.insert(table, [tuple(row) for row in page])
        # The ids of archived events must not be given again.
        of_events = [schema.event_keys.c.ods_id, schema.undone_events.c.ods_id]
        serials = of_events if table is schema.ods else [table.autoincrement_column]
        lasts = [source.value(select(func.max(each))) for each in serials if each is not None]
        target.note_bulk_load(table, max(filter(None, lasts), default=None))


def _copy_files(books: Database, source: Path, target: Path) -> None:
    with books.read() as tx:
        tables = (schema.segments, schema.raw_archives)
        names = [name for table in tables for name in tx.values(select(table.c.file_name))]
    # A missing file is skipped here. The check that follows reports it.
    copied = [target / Path(name).name for name in names if (source / Path(name).name).exists()]
    for path in copied:
        temporary = path.with_name(f".writing-{path.name}")
        shutil.copyfile(source / path.name, temporary)
        temporary.replace(path)
    sync_folder(target, *copied)


def _first_breach(db: Database) -> str | None:
    with closing(find_breaches(db)) as breaches:
        return next(breaches, None)

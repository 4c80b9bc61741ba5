"""Converts the files in which the first release archived raw events.

Each commits by itself. One that is missing holds nothing up: it is converted when the books are
next opened where it can be read.
"""

from contextlib import suppress
from typing import Any

from sqlalchemy import select, update

from meterbook.core.errors import Unavailable
from meterbook.ops.archive.archiving import write_file
from meterbook.storage.database import Database
from meterbook.storage.migrations.raw_events_0003 import spelled_out
from meterbook.storage.parquet import read_rows
from meterbook.storage.schema import raw_archives
from meterbook.storage.upgrade_progress import report_step, showing_progress


def convert_raw_files(db: Database) -> None:
    if not _readable(db):
        return
    # If the disk is full, or the database is a replica, the rest wait for the next opening.
    with suppress(Unavailable), showing_progress(), db.upgrade_lock(on_wait=lambda: None):
        for done, old in enumerate(files := _readable(db)):
            report_step("Converting the archived raw events", done / len(files))
            stored = read_rows(db.archive.folder / old.file_name)
            new = write_file(db.archive, [(*row[:2], spelled_out(row[2])) for row in stored])
            with db.write(background=True) as tx:
                this = update(raw_archives).where(raw_archives.c.file_name == old.file_name)
                tx.execute(this.values(**new._asdict(), is_unconverted=0))
            if new.file_name != old.file_name:
                db.archive.remove(old.file_name)


def _readable(db: Database) -> list[Any]:
    with db.read() as tx:
        files = tx.rows(select(raw_archives).where(raw_archives.c.is_unconverted != 0))
    return list(filter(db.archive.is_readable, files))

"""Backups at an interval. The folder's own names say when the last was made."""

import fnmatch
import logging
from contextlib import suppress
from datetime import UTC, datetime
from itertools import product

from sqlalchemy import select

from meterbook.core.errors import BadInput, MeterbookError
from meterbook.core.system.settings import Settings
from meterbook.core.text import describe
from meterbook.core.times import (
    HOUR_MS,
    MINUTE_MS,
    SECOND_MS,
    Clock,
    duration_seconds,
    to_datetime,
    to_ms,
)
from meterbook.ops.backups.copying import make_backup, note_backup, where_is
from meterbook.ops.backups.manifest import MANIFEST_FILE, Manifest, read_manifest
from meterbook.ops.pipeline.worker import Worker
from meterbook.storage.database import Database
from meterbook.storage.places import Folder, Place, place_at
from meterbook.storage.schema import backups

_NAME = "meterbook-%Y%m%dT%H%M%SZ"
_PATTERN = f"meterbook-{'[0-9]' * 8}T{'[0-9]' * 6}Z"
_SCRATCH = (".writing-*", ".fetching-*", ".restoring-*")
_RETRY_MS = 10 * MINUTE_MS

_log = logging.getLogger(__name__)


def backup_place(settings: Settings) -> Place | None:
    return place_at(settings.backup_dir, settings.folder) if settings.backup_dir else None


def last_backup_ms(place: Place, now_ms: int) -> int:
    """0 if there is none. One made while the clock was ahead does not count, nor half an upload."""
    for name in reversed(fnmatch.filter(place.names(), _PATTERN)):
        made_ms = to_ms(datetime.strptime(name, _NAME).replace(tzinfo=UTC))
        if made_ms <= now_ms + HOUR_MS and (place / name).read(MANIFEST_FILE):
            return made_ms
    return 0


def known_backups(db: Database, settings: Settings) -> list[str]:
    """Wherever one was made, though it may have been moved since; and copies left behind."""
    with db.read() as tx:
        found = set(tx.values(select(backups.c.place)))
    with suppress(MeterbookError):
        if place := backup_place(settings):
            names = fnmatch.filter(place.names(), f"{_PATTERN}*")
            found = found - {where_is(place)} | {where_is(place / name) for name in names}
    # A backup or a restore that is killed leaves its work.
    for folder, pattern in product((settings.folder, db.archive.folder), _SCRATCH):
        found.update(str(path) for path in folder.glob(pattern) if path.is_dir())
    # After a move to PostgreSQL, the books' old file is still in the data folder.
    if not db.has_one_writer and settings.sqlite_path.exists():
        found.add(str(settings.sqlite_path))
    return sorted(found)


class BackingUp(Worker):
    def __init__(self, db: Database, clock: Clock, settings: Settings) -> None:
        super().__init__(db, clock)
        place = backup_place(settings)
        assert place is not None
        self._place, self._keep, self._scratch = place, settings.backup_keep, settings.folder
        self._every_ms = int(duration_seconds(settings.backup_every) * SECOND_MS)

    def step(self) -> bool:
        now_ms = self._clock()
        if not self._is_due("look", min(MINUTE_MS, self._every_ms // 10)):
            return False
        is_time = now_ms - last_backup_ms(self._place, now_ms) >= self._every_ms
        if is_time and self._is_due("backup", min(_RETRY_MS, self._every_ms)):
            try:
                self._back_up(to_datetime(now_ms).strftime(_NAME), now_ms)
            except Exception as error:
                _log.error("a backup failed", extra={"cause": describe(error)})
        return False

    def _back_up(self, name: str, now_ms: int) -> None:
        place, earlier = self._place, self._place.names()
        working = place if isinstance(place, Folder) else Folder(self._scratch)
        for abandoned in fnmatch.filter(working.names(), ".writing-*"):
            working.remove(abandoned)
        note_backup(self._db, place)  # an erasure may be run without this node's settings
        if breach := make_backup(
            self._db, place / name, now_ms, self._scratch, place / f"{name}-unsound"
        ):
            # Sound backups are never removed to make room for one that is not.
            for unsound in fnmatch.filter(earlier, f"{_PATTERN}-unsound"):
                place.remove(unsound)
            _log.error("the backed-up books do not add up", extra={"breach": breach})
            return
        latest = read_manifest(place / name)
        superseded = [
            old for old in fnmatch.filter(earlier, _PATTERN) if _is_within(place / old, latest)
        ]
        # By content and not by name, which a wrong clock can put in the future.
        superseded.sort(key=lambda old: (read_manifest(place / old).event_seq, old))
        for old in [*superseded, name][: -self._keep]:
            place.remove(old)
        _log.info("backed up", extra={"folder": name})


def _is_within(backup: Place, latest: Manifest) -> bool:
    """Whether the latest backup holds all that this one does.

    After a lost disk or a wrong setting it may not, and then this one must be kept.
    """
    try:
        manifest = read_manifest(backup)
    except BadInput:
        return False
    return manifest.books_id == latest.books_id and manifest.event_seq <= latest.event_seq

"""Backups at an interval. The folder's own names say when the last was made."""

import logging
import shutil
from datetime import UTC, datetime
from pathlib import Path

from meterbook.core.errors import BadInput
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
from meterbook.ops.backups.copying import make_backup
from meterbook.ops.backups.manifest import Manifest, read_manifest
from meterbook.ops.pipeline.worker import Worker
from meterbook.storage.database import Database

_NAME = "meterbook-%Y%m%dT%H%M%SZ"
_PATTERN = f"meterbook-{'[0-9]' * 8}T{'[0-9]' * 6}Z"
_RETRY_MS = 10 * MINUTE_MS

_log = logging.getLogger(__name__)


def last_backup_ms(folder: Path, now_ms: int) -> int:
    """0 if there is none. One that was made while the clock was ahead does not count."""
    times = (datetime.strptime(p.name, _NAME).replace(tzinfo=UTC) for p in folder.glob(_PATTERN))
    return max((ms for ms in map(to_ms, times) if ms <= now_ms + HOUR_MS), default=0)


class BackingUp(Worker):
    def __init__(self, db: Database, clock: Clock, settings: Settings) -> None:
        super().__init__(db, clock)
        assert settings.backup_folder is not None
        self._folder, self._keep = settings.backup_folder, settings.backup_keep
        self._every_ms = int(duration_seconds(settings.backup_every) * SECOND_MS)

    def step(self) -> bool:
        now_ms = self._clock()
        is_time = now_ms - last_backup_ms(self._folder, now_ms) >= self._every_ms
        if is_time and self._is_due("backup", min(_RETRY_MS, self._every_ms)):
            try:
                self._back_up(self._folder / to_datetime(now_ms).strftime(_NAME), now_ms)
            except Exception as error:
                _log.error("a backup failed", extra={"cause": describe(error)})
        return False

    def _back_up(self, target: Path, now_ms: int) -> None:
        for abandoned in self._folder.glob(".writing-*"):
            shutil.rmtree(abandoned)
        if breach := make_backup(self._db, target, now_ms):
            # Sound backups are never removed to make room for one that is not.
            for earlier in self._folder.glob(f"{_PATTERN}-unsound"):
                shutil.rmtree(earlier)
            target.rename(f"{target}-unsound")
            _log.error("the backed-up books do not add up", extra={"breach": breach})
            return
        latest = read_manifest(target)
        superseded = [path for path in self._folder.glob(_PATTERN) if _is_within(path, latest)]
        # By content and not by name, which a wrong clock can put in the future.
        superseded.sort(key=lambda path: (path == target, read_manifest(path).event_seq, path))
        for old in superseded[: -self._keep]:
            shutil.rmtree(old)
        _log.info("backed up", extra={"folder": target.name})


def _is_within(backup: Path, latest: Manifest) -> bool:
    """Whether the latest backup holds all that this one does.

    After a lost disk or a wrong setting it may not, and then this one must be kept.
    """
    try:
        manifest = read_manifest(backup)
    except BadInput:
        return False
    return manifest.books_id == latest.books_id and manifest.event_seq <= latest.event_seq

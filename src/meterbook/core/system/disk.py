"""Makes files outlive a power cut, and tells a full disk, which is waited out, from a failure."""

import errno
import logging
import os
import tempfile
from collections import deque
from collections.abc import Callable
from pathlib import Path

from meterbook.core.errors import Unavailable
from meterbook.core.text import describe

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# With less room than this, SQLite may be unable to open its files or to make new books.
_TRIAL_BYTES = 2**20

_log = logging.getLogger(__name__)


class Startup:
    """The steps of a start, in order. If one fails on a full disk, it and the later ones wait."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._waiting: deque[Callable[[], object]] = deque()

    @property
    def is_done(self) -> bool:
        return not self._waiting

    def add(self, step: Callable[[], object]) -> None:
        """Run the step at once, unless an earlier one is waiting."""
        self._waiting.append(step)
        if len(self._waiting) == 1:
            self._run()

    def resume(self) -> None:
        if not _is_disk_full(self._folder):
            self._run()

    def _run(self) -> None:
        try:
            while self._waiting:
                self._waiting[0]()
                self._waiting.popleft()
        except (Unavailable, OSError) as error:
            if not _is_disk_full(self._folder):
                raise
            _log.error("the disk is full; waiting for room", extra={"cause": describe(error)})


def is_no_room(error: OSError) -> bool:
    """Whether the disk is full, or a quota or a limit on file size has been reached."""
    return error.errno in _NO_ROOM


def _is_disk_full(folder: Path) -> bool:
    """Find out by a trial write, because a disk's free space says nothing of quotas."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(_TRIAL_BYTES))
    except OSError as error:
        return is_no_room(error)
    return False


def sync_folder(folder: Path, *files: Path) -> None:
    """Sync some files, and then their folder. A new file can be lost until its folder is synced."""
    for path in (*files, folder) if os.name == "posix" else files:
        descriptor = os.open(path, os.O_RDONLY if path is folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

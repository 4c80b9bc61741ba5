"""Keeps the event that began each background job and each batch, across restarts.

There is one small file for each, beside the WAL.
"""

import logging
import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from meterbook.core.events.decoding import decode_checked
from meterbook.core.events.event import UsageEvent
from meterbook.core.text import describe

# Providers keep results for 30 days at most.
_KEPT_SECONDS = 60 * 86_400
_UNSAVED_MAX = 10_000

_log = logging.getLogger(__name__)


class JobStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # What the disk would not take.
        self._unsaved: dict[str, bytes] = {}

    def get(self, name: str) -> UsageEvent | None:
        try:
            return decode_checked(self._unsaved.get(name) or (self._folder / name).read_bytes())
        except (OSError, msgspec.DecodeError):
            return None

    def put(self, name: str, event: UsageEvent) -> None:
        content = msgspec.json.encode(event)
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            # Another worker may be reading it.
            (whole := self._folder / f"{name}.{os.getpid()}").write_bytes(content)
            whole.replace(self._folder / name)
        except OSError as error:
            _log.error("a job is known only until a restart", extra={"cause": describe(error)})
            self._unsaved[name] = content
            if len(self._unsaved) > _UNSAVED_MAX:
                del self._unsaved[next(iter(self._unsaved))]

    def forget_old(self) -> None:
        for path in self._folder.glob("*"):
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    path.unlink()

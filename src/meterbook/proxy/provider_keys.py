"""The org's keys to one upstream: where they come from, whose turn it is, and which rest."""

import logging
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import cache
from pathlib import Path

from meterbook.core.digests import secret_digest

RESTING_STATUSES = (401, 429)
_REST_SECONDS, _REST_SECONDS_MAX = 60, 86_400
_KEY_BYTES_MAX = 2**14
_ONE_KEY = re.compile(r"[!-~]+")
_MARK_DIGITS = 16

_log = logging.getLogger(__name__)
# By upstream and digest, so a rest outlasts a reload and ends when the key is replaced.
_resting_until: dict[tuple[str, str], float] = {}


@dataclass(frozen=True, slots=True)
class ProviderKey:
    # The variable or the file that it came from.
    source: str
    secret: str = field(repr=False)
    digest: str

    @property
    def mark(self) -> str:
        """Names it in the record of an object that it has made."""
        return f"{self.digest[:_MARK_DIGITS]} {self.source}"

    def read(self) -> "ProviderKey":
        return self


def provider_key(source: str, secret: str) -> ProviderKey:
    return ProviderKey(source, secret, secret_digest(secret))


class KeyFile:
    """While the file cannot be used, as in the middle of a write, its last key stays in force."""

    def __init__(self, path: str) -> None:
        self._path, self._key = Path(path), provider_key(path, "")
        self._version: tuple[int, ...] = ()
        self.problem: str | None = None

    def read(self) -> ProviderKey:
        try:
            status = self._path.stat()
            version = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size)
            if version != self._version or self.problem:
                self._load()
                # A second write within the same tick of the clock would leave the same times.
                self._version = version if abs(time.time() - status.st_mtime) > 2 else ()
        except OSError as error:
            self.problem = f"cannot be read: {error.strerror}"
        return self._key

    def _load(self) -> None:
        with self._path.open("rb") as file:
            content = file.read(_KEY_BYTES_MAX + 1)
        secret = content.decode("utf-8-sig", errors="replace").strip()
        if len(content) > _KEY_BYTES_MAX or not _ONE_KEY.fullmatch(secret):
            self.problem = "must hold one key and nothing else, in UTF-8" if secret else "is empty"
        else:
            self._key, self.problem = provider_key(self._key.source, secret), None


@cache
def key_file(path: str) -> KeyFile:
    return KeyFile(path)


class Keyring:
    def __init__(self, upstream: str, sources: Sequence[ProviderKey | KeyFile]) -> None:
        self._upstream, self._sources, self._turn = upstream, sources, -1
        # The only key never rests.
        self.has_several = len(sources) > 1

    def every(self) -> list[ProviderKey]:
        return [source.read() for source in self._sources]

    def awake(self, first: int | None = None) -> list[ProviderKey]:
        """Those that do not rest, from the place `first` on, or else from whose turn it is."""
        keys, now = self.every(), time.monotonic()
        if not self.has_several:
            return keys
        if first is not None:
            return [key for key in _rotated(keys, first) if self._rests_until(key) <= now]
        self._turn += 1
        return _rotated([key for key in keys if self._rests_until(key) <= now], self._turn)

    def first_to_wake(self) -> ProviderKey:
        return min(self.every(), key=self._rests_until)

    def marked(self, mark: str) -> ProviderKey | None:
        """The same key wherever it is now, or else whatever has replaced it in its source."""
        digits, _, source = mark.partition(" ")
        keys = self.every() if mark else []
        same = [key for key in keys if key.digest.startswith(digits)]
        return next(iter(same or [key for key in keys if key.source == source]), None)

    def note(self, key: ProviderKey, status: int, headers: Mapping[str, str]) -> None:
        """Let a key rest if the provider's answer to it says so."""
        if not (self.has_several and status in RESTING_STATUSES):
            return
        now, seconds = time.monotonic(), _rest_seconds(headers.get("retry-after", ""))
        for ended in [each for each, until in _resting_until.items() if until <= now]:
            del _resting_until[ended]
        _resting_until[self._upstream, key.digest] = now + seconds
        details = {"upstream": self._upstream, "key": key.source, "status": status}
        _log.warning("a provider key rests", extra=details | {"seconds": round(seconds)})

    def count_resting(self) -> int:
        return sum(self._rests_until(key) > time.monotonic() for key in self.every())

    def problem(self) -> str | None:
        self.every()
        for place, source in enumerate(self._sources):
            if isinstance(source, KeyFile) and source.problem:
                which = f"[{place}]" if self.has_several else ""
                return f"upstream {self._upstream}: api_key_file{which} {source.problem}"
        return None

    def _rests_until(self, key: ProviderKey) -> float:
        return _resting_until.get((self._upstream, key.digest), 0)


def _rotated(keys: list[ProviderKey], by: int) -> list[ProviderKey]:
    first = by % len(keys) if keys else 0
    return keys[first:] + keys[:first]


def _rest_seconds(retry_after: str) -> float:
    """`Retry-After` is a number of seconds or a date."""
    seconds: float = _REST_SECONDS
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d+(\.\d+)?", retry_after.strip()):
            seconds = float(retry_after)
        else:
            seconds = parsedate_to_datetime(retry_after).timestamp() - time.time()
    return min(max(0, seconds), _REST_SECONDS_MAX)

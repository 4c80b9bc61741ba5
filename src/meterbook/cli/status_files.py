"""The small files through which the status line and the books meet, so that it never opens them."""

import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.system.settings import Settings

Content = TypeVar("Content")

TOOL = "claude-code"


class Spend(Struct):
    paid_micros: int = 0
    plan_micros: int = 0
    # False if some calls have no price or no usage.
    is_whole: bool = True


class Budget(Struct):
    left_micros: int
    limit_micros: int | None
    resets_ms: int | None


class Figures(Struct, kw_only=True):
    """What some books held at `as_of_ms`. `problem` says why there is nothing newer."""

    as_of_ms: int = 0
    currency: str = "USD"
    today: Spend | None = None
    today_ends_ms: int = 0
    sessions: dict[str, Spend] = {}
    window: Spend | None = None
    window_ends_ms: int = 0
    budget: Budget | None = None
    problem: str = ""


class Limit(Struct):
    used_percent: float
    resets_ms: int | None


class Limits(Struct):
    """A plan's windows by their names, as Claude Code last told them."""

    observed_ms: int
    windows: dict[str, Limit]


class StatusFiles:
    def __init__(self, settings: Settings, org: str | None, to: str = "", token: str = "") -> None:
        self.org_id, self.folder = org or DEFAULT_ORG, settings.folder / "status"
        here = _short_name(settings.database, self.org_id)
        there = _short_name(to, token, org)
        self.books = self.folder / f"books-{here}.json"
        self.limits = self.folder / f"limits-{here}.json"
        self.server = self.folder / f"server-{there}.json"
        # Its time is when a refresh was last started.
        self.stamp = self.folder / f"refreshed-{here}-{there}"


def _short_name(*parts: str | None) -> str:
    return f"{zlib.crc32(ascii(parts).encode()):08x}"


def read(path: Path, kind: type[Content]) -> Content | None:
    with suppress(OSError, ValueError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=kind)
    return None


def write(path: Path, content: object) -> None:
    path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")
    try:
        draft.write_bytes(msgspec.json.encode(content))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

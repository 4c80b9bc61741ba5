"""Where the logs are."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

Tool = Literal["claude-code", "codex"]


class Place(NamedTuple):
    """A log, or a folder with logs anywhere below it."""

    tool: Tool
    path: Path

    def files(self) -> list[Path]:
        if not self.path.is_dir():
            return [self.path]
        found = (
            Path(folder, each)
            for folder, _, names in os.walk(self.path)
            for each in names
            if each.lower().endswith((".jsonl", ".jsonl.zst"))
        )
        return sorted(found)


class _Account(msgspec.Struct, rename="camel"):
    billing_type: str | None = None


class _ClaudeConfig(msgspec.Struct, rename="camel"):
    oauth_account: _Account | None = None


def usual_places() -> Iterator[Place]:
    home = Path.home()
    config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    for folder in _listed_in("CLAUDE_CONFIG_DIR") or [home / ".claude", config / "claude"]:
        yield Place("claude-code", folder / "projects")
    for folder in _listed_in("CODEX_HOME") or [home / ".codex"]:
        yield Place("codex", folder / "sessions")
        yield Place("codex", folder / "archived_sessions")


def is_on_subscription(place: Place) -> bool:
    """Whether Claude Code is on a flat plan.

    Its logs do not say, so we look at how it is signed in now.
    """
    if place.tool == "claude-code" and place.path.name == "projects":
        for folder in place.path.absolute().parents[:2]:
            with suppress(OSError, ValueError, msgspec.DecodeError):
                text = (folder / ".claude.json").read_bytes()
                account = msgspec.json.decode(text, type=_ClaudeConfig).oauth_account
                return "subscription" in ((account or _Account()).billing_type or "")
    return False


def _listed_in(variable: str) -> list[Path]:
    listed = map(str.strip, os.environ.get(variable, "").split(","))
    return [Path(each).expanduser() for each in listed if each]

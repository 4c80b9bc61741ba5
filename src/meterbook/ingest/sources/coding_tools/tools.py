"""The tools that we know, and where they keep their logs."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from meterbook.ingest.sources.coding_tools import claude_code, gemini_cli
from meterbook.ingest.sources.coding_tools.amp import Amp
from meterbook.ingest.sources.coding_tools.codex import Codex
from meterbook.ingest.sources.coding_tools.copilot_cli import CopilotCli
from meterbook.ingest.sources.coding_tools.logged_call import Plan, Reader
from meterbook.ingest.sources.coding_tools.opencode import Kilo, OpenCode
from meterbook.ingest.sources.coding_tools.pi import OpenClaw, Pi
from meterbook.ingest.sources.coding_tools.qwen_code import QwenCode


class Tool(NamedTuple):
    reader: type[Reader]
    # Choices of folders, of which the first whose variable is set counts. A variable can list
    # several folders, with commas. Alternatives have `|` between them, and are all read.
    folders: tuple[str, ...]
    # What the path of a log ends in, and that of a folder which is not searched.
    log: str = r"\.jsonl(\.zst)?"
    passed_over: str = "(?!)"
    plan_at: Callable[[Path], Plan | None] = lambda _: None


_BESIDE_MESSAGES = "/(snapshot|storage/part|bin|log|repos|worktree|tool-output)"
TOOLS = {
    "claude-code": Tool(
        claude_code.ClaudeCode,
        (
            "$CLAUDE_CONFIG_DIR/projects",
            "~/.claude/projects|$XDG_CONFIG_HOME/claude/projects",
            "~/.claude/projects|~/.config/claude/projects",
        ),
        plan_at=claude_code.plan_at,
    ),
    "codex": Tool(
        Codex,
        (
            "$CODEX_HOME/sessions|$CODEX_HOME/archived_sessions",
            "~/.codex/sessions|~/.codex/archived_sessions",
        ),
    ),
    "gemini-cli": Tool(
        gemini_cli.GeminiCli,
        ("$GEMINI_DATA_DIR", "$GEMINI_CLI_HOME/.gemini/tmp", "~/.gemini/tmp"),
        r"\.jsonl|/(chats/.*|session-[^/]*)\.json",
        "/(tool-outputs|checkpoints)",
        gemini_cli.plan_at,
    ),
    "opencode": Tool(
        OpenCode,
        ("$OPENCODE_DATA_DIR", "$XDG_DATA_HOME/opencode", "~/.local/share/opencode"),
        r"/opencode[^/]*\.db|/message/.*\.json",
        _BESIDE_MESSAGES,
    ),
    "qwen-code": Tool(
        QwenCode,
        (
            "$QWEN_DATA_DIR/projects",
            "$QWEN_RUNTIME_DIR/projects",
            "$QWEN_HOME/projects",
            "~/.qwen/projects",
        ),
        passed_over="/subagents",  # their calls are noted in their session's log
    ),
    "pi": Tool(
        Pi,
        (
            "$PI_AGENT_DIR",
            "$PI_CODING_AGENT_SESSION_DIR",
            "$PI_CODING_AGENT_DIR/sessions",
            "~/.pi/agent/sessions",
        ),
    ),
    "copilot-cli": Tool(
        CopilotCli,
        ("$COPILOT_HOME/session-state", "~/.copilot/session-state"),
        passed_over="/(files|checkpoints|rewind-file-snapshots)",
    ),
    "kilo": Tool(
        Kilo,
        ("$KILO_DATA_DIR", "$XDG_DATA_HOME/kilo", "~/.local/share/kilo"),
        r"/kilo[^/]*\.db",
        _BESIDE_MESSAGES,
    ),
    "openclaw": Tool(
        OpenClaw,
        (
            "$OPENCLAW_DIR/agents",
            "$OPENCLAW_STATE_DIR/agents",
            "~/.openclaw/agents|~/.clawdbot/agents|~/.moltbot/agents",
        ),
        r"/openclaw-agent\.sqlite|(?<!\.trajectory)\.jsonl(\.(deleted|reset)\.[^/]*|\.zst)?",
        "/codex-home",
    ),
    "amp": Tool(Amp, ("$AMP_DATA_DIR/threads", "~/.local/share/amp/threads"), r"\.json"),
}
# The tools whose logs we can find, and cannot read.
_UNREAD = {
    "Antigravity": ("$ANTIGRAVITY_DATA_DIR", "~/.gemini/antigravity|~/.gemini/antigravity-cli"),
    "Codebuff": ("$CODEBUFF_DATA_DIR", "~/.config/manicode"),
    "Droid": ("$DROID_SESSIONS_DIR", "~/.factory/sessions"),
    "Goose": (
        "$GOOSE_PATH_ROOT",
        "~/.local/share/goose|~/.local/share/Block/goose|~/Library/Application Support/goose",
    ),
    "Grok Build": ("$GROK_HOME", "~/.grok"),
    "Hermes": ("$HERMES_HOME", "~/.hermes"),
    "Kimi": ("$KIMI_DATA_DIR", "~/.kimi|~/.kimi-code"),
    "ZCode": ("$ZCODE_HOME", "~/.zcode"),
}
_VARIABLE = re.compile(r"\$(\w+)")


class Place(NamedTuple):
    """A log, or a folder with logs anywhere below it."""

    tool: str
    path: Path

    def files(self) -> list[Path]:
        if not self.path.is_dir():
            return [self.path.absolute()]
        tool, found = TOOLS[self.tool], list[Path]()
        is_log = re.compile(f"(?:{tool.log})$", re.IGNORECASE).search
        is_passed_over = re.compile(f"(?:{tool.passed_over})$").search
        for folder, inner, names in os.walk(self.path.absolute()):
            above, slashed = Path(folder), folder.replace(os.sep, "/")
            inner[:] = sorted(each for each in inner if not is_passed_over(f"{slashed}/{each}"))
            found += (above / each for each in sorted(names) if is_log(f"{slashed}/{each}"))
        return found


def usual_places() -> Iterator[Place]:
    return (Place(name, path) for name, tool in TOOLS.items() for path in _folders(tool.folders))


def unread_tools() -> dict[str, Path]:
    """Each other tool that has been used here, and its folder."""
    return {
        name: path
        for name, choices in _UNREAD.items()
        for path in _folders(choices)
        if path.is_dir()
    }


def _folders(choices: tuple[str, ...]) -> list[Path]:
    for choice in choices:
        variable = _VARIABLE.search(choice)
        listed = os.environ.get(variable[1], "").split(",") if variable else ["~"]
        if values := list(filter(None, map(str.strip, listed))):
            filled = (
                each.replace(variable[0], value) if variable else each
                for value in values
                for each in choice.split("|")
            )
            return list(dict.fromkeys(Path(each).expanduser() for each in filled))
    return []

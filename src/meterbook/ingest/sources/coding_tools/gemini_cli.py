"""Gemini CLI writes a message again whenever it changes. Older versions keep one JSON document."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field

from meterbook.core.tags import AGENT_TAG
from meterbook.ingest.sources.coding_tools.logged_call import LoggedCall, Plan, Reader, logged_event
from meterbook.ingest.sources.fields import Tokens, derived_id, name, reader_of
from meterbook.protocols import gemini
from meterbook.protocols.gemini.usage import parse_usage
from meterbook.protocols.lenient import at, lenient_decoder


class _Tokens(Struct):
    input: Tokens = 0
    output: Tokens = 0
    cached: Tokens = 0
    thoughts: Tokens = 0
    tool: Tokens = 0


class _Record(Struct, rename="camel"):
    """A session's header, one of its messages, a change to the header, or the whole session."""

    session_id: str | None = None
    id: str | None = None
    timestamp: str | int | None = None
    type: str | None = None
    model: str | None = None
    tokens: _Tokens | None = None
    messages: "list[_Record] | None" = None
    changed: "_Record | None" = field(name="$set", default=None)


_read_record, _read_settings = reader_of(_Record), lenient_decoder(object)


class GeminiCli(Reader):
    HAS_DOCUMENTS = True

    folder: str = ""
    session: str | None = None
    # For a subagent, the session that it works for.
    root: str | None = None

    def begin(self, path: Path) -> None:
        self.root = name(path.parent.name) if path.parent.parent.name == "chats" else None
        for above in path.absolute().parents[:3]:
            with suppress(OSError, ValueError):
                self.folder = (above / ".project_root").read_text("utf-8").strip()
                return

    def read(self, line: bytes) -> Iterator[LoggedCall]:
        record = _read_record(line)
        record = record.changed or record
        self.session = record.session_id or self.session
        for message in record.messages or [record]:
            if message.type == "gemini" and message.tokens:
                yield from self._call(message, message.tokens)

    def _call(self, message: _Record, tokens: _Tokens) -> Iterator[LoggedCall]:
        usage = parse_usage(
            {
                "promptTokenCount": tokens.input,
                "candidatesTokenCount": tokens.output,
                "cachedContentTokenCount": tokens.cached,
                "thoughtsTokenCount": tokens.thoughts,
                "toolUsePromptTokenCount": tokens.tool,
            }
        )
        if usage.has_tokens:
            event = logged_event(
                "gemini-cli",
                derived_id("gemini", message.id or self.session, message.timestamp),
                message.timestamp,
                usage,
                provider="google",
                model=message.model,
                session=self.root or self.session,
            )
            event.protocol_type = gemini.PROTOCOL.name
            if agent := self.root and name(self.session):
                event.tags = {AGENT_TAG: agent}
            yield LoggedCall(event, self.folder)


def plan_at(place: Path) -> Plan | None:
    """The logs do not say, so we look whether Gemini CLI is now signed in with Google."""
    with suppress(OSError):
        settings = _read_settings((path := place.absolute().parent / "settings.json").read_bytes())
        chosen = at(settings, "security", "auth", "selectedType") or at(
            settings, "selectedAuthType"
        )
        if chosen == "oauth-personal":
            return Plan(0, path.stat().st_mtime_ns // 10**6)
    return None

"""pi writes each reply once. A fork copies entries with their ids and times.

OpenClaw is built on it. Its newer versions keep the entries in SQLite, some of them compressed.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import ClassVar

import zstandard
from msgspec import Struct, field

from meterbook.core.times import HOUR_MS
from meterbook.ingest.sources.coding_tools.logged_call import LoggedCall, Reader, logged_event
from meterbook.ingest.sources.fields import Tokens, derived_id, reader_of
from meterbook.protocols.usage import ReportedUsage

# The providers that one signs in to with a plan, and whose prices then apply.
_PLANS = {
    "openai-codex": "openai",
    "github-copilot": "github-copilot",
    "google-gemini-cli": "google",
    "google-antigravity": None,
}
_CHANGED_SESSIONS = """
SELECT * FROM transcript_events WHERE session_id IN (
    SELECT session_id FROM transcript_events WHERE created_at >= ?
) ORDER BY session_id, seq
"""


class _Usage(Struct, rename="camel"):
    input: Tokens = 0
    output: Tokens = 0
    reasoning: Tokens = 0
    cache_read: Tokens = 0
    cache_write: Tokens = 0
    cache_write_1h: Tokens = field(name="cacheWrite1h", default=0)


class _Used(Struct, rename="camel"):
    role: str | None = None
    provider: str | None = None
    model: str | None = None
    response_id: str | None = None
    usage: _Usage | None = None


class _Entry(_Used):
    """A summary, or a call that only warms the cache, has its usage outside any message."""

    type: str | None = None
    id: str | None = None
    timestamp: str | int | None = None
    cwd: str | None = None
    model_id: str | None = None
    message: _Used | str | None = None


_read_entry = reader_of(_Entry)


class Pi(Reader):
    CLIENT: ClassVar[str] = "pi"

    session: str | None = None
    folder: str = ""
    provider: str | None = None
    model: str | None = None

    def read(self, line: bytes) -> Iterator[LoggedCall]:
        entry = _read_entry(line)
        if entry.type == "session":
            self.session, self.folder = entry.id, entry.cwd or ""
        elif entry.type == "model_change":
            self.provider, self.model = entry.provider, entry.model_id
        elif not isinstance(message := entry.message, _Used):
            yield from self._call(entry, entry)
        elif message.role == "assistant":
            self.provider, self.model = message.provider, message.model
            yield from self._call(entry, message)

    def _call(self, entry: _Entry, used: _Used) -> Iterator[LoggedCall]:
        counts, provider = used.usage or _Usage(), used.provider or self.provider or ""
        usage = ReportedUsage(
            input_includes_cache=False,
            input_tokens=counts.input or 0,
            output_tokens=counts.output or 0,
            reasoning_tokens=counts.reasoning or 0,
            cache_read_input_tokens=counts.cache_read or 0,
            cache_creation_input_tokens=counts.cache_write or 0,
            cache_creation_1h_input_tokens=counts.cache_write_1h or 0,
        )
        if usage.has_tokens:
            event = logged_event(
                "pi",
                derived_id("pi", entry.id or (self.session, counts.output), entry.timestamp),
                entry.timestamp,
                usage,
                provider=_PLANS.get(provider, provider),
                model=used.model or self.model,
                session=self.session,
                response_id=used.response_id,
            )
            event.client, event.subscription = self.CLIENT, provider in _PLANS or None
            yield LoggedCall(event, self.folder)


class OpenClaw(Pi):
    CLIENT: ClassVar[str] = "openclaw"

    reached_ms: int = 0

    def rows(self, database: Path) -> Iterator[bytes]:
        uri, unzipper = f"{database.absolute().as_uri()}?mode=ro", zstandard.ZstdDecompressor()
        with closing(sqlite3.connect(uri, uri=True)) as db:
            db.text_factory, db.row_factory = bytes, sqlite3.Row
            for row in db.execute(_CHANGED_SESSIONS, (self.reached_ms - HOUR_MS,)):
                self.reached_ms = max(self.reached_ms, row["created_at"])
                if (entry := row["event_json"]) is None:
                    entry = unzipper.decompressobj().decompress(row["event_zstd"])
                yield entry

"""OpenCode keeps its messages in SQLite, and older versions each in a file. Kilo is built on it."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import ClassVar

from msgspec import Struct, field

from meterbook.core.times import HOUR_MS, MINUTE_MS
from meterbook.ingest.sources.coding_tools.logged_call import LoggedCall, Reader, logged_event
from meterbook.ingest.sources.fields import Tokens, derived_id, reader_of
from meterbook.protocols.usage import ReportedUsage

# A row's columns hold what its JSON leaves out. A row that is not JSON is given as it is.
_ROWS = """
SELECT m.rowid, {changed}, CASE WHEN json_valid(m.data) THEN json_set(
    m.data, '$.id', m.id, '$.sessionID', m.session_id, '$.directory', {folder}
) ELSE m.data END
FROM {table} AS m WHERE m.rowid > ? OR {changed} >= ? ORDER BY m.rowid
"""
_FOLDER = "(SELECT directory FROM session WHERE id = m.session_id)"
# An id begins with the last 36 bits of the millisecond in which it was made.
_TIME_IN_ID = re.compile("msg_([0-9a-f]{9})[0-9a-f]{3}[0-9A-Za-z]{14}")


class _Cache(Struct):
    read: Tokens = 0
    write: Tokens = 0


class _Tokens(Struct):
    input: Tokens = 0
    output: Tokens = 0
    reasoning: Tokens = 0
    total: Tokens = None
    cache: _Cache = field(default_factory=_Cache)


class _Time(Struct):
    created: int | None = None


class _Path(Struct):
    cwd: str | None = None


class _Model(Struct):
    id: str | None = None
    provider: str | None = field(name="providerID", default=None)


class _Message(Struct):
    id: str | None = None
    session: str | None = field(name="sessionID", default=None)
    provider: str | None = field(name="providerID", default=None)
    model_id: str | None = field(name="modelID", default=None)
    model: _Model | str | None = None
    tokens: _Tokens | None = None
    time: _Time = field(default_factory=_Time)
    path: _Path = field(default_factory=_Path)
    directory: str | None = None


_read_message = reader_of(_Message)


class OpenCode(Reader):
    CLIENT: ClassVar[str] = "opencode"
    HAS_DOCUMENTS = True

    # By table, the last row and the latest change that have been read.
    reached: dict[str, tuple[int, int]] = field(default_factory=dict)

    def rows(self, database: Path) -> Iterator[bytes]:
        uri = f"{database.absolute().as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True)) as db:
            db.text_factory = bytes

            def columns(table: str) -> set[bytes]:
                return {row[1] for row in db.execute(f"PRAGMA table_info({table})")}

            if not (tables := list(filter(columns, ("message", "session_message")))):
                raise sqlite3.DatabaseError("has no table of messages")
            for table in tables:
                query = _ROWS.format(
                    table=table,
                    changed="m.time_updated" if b"time_updated" in columns(table) else "0",
                    folder=_FOLDER if b"directory" in columns("session") else "NULL",
                )
                last_row, last_ms = self.reached.get(table, (0, 0))
                for row, changed_ms, message in db.execute(query, (last_row, last_ms - HOUR_MS)):
                    last_row = max(last_row, row)
                    last_ms = max(last_ms, changed_ms if type(changed_ms) is int else 0)
                    yield message if isinstance(message, bytes) else b"null"
                self.reached[table] = last_row, last_ms

    def read(self, line: bytes) -> Iterator[LoggedCall]:
        message = _read_message(line)
        named = message.model if isinstance(message.model, _Model) else _Model()
        provider, model = message.provider or named.provider, message.model_id or named.id
        is_apart = isinstance(message.model, _Model) or provider in ("google", "google-vertex")
        usage = _usage_of(message.tokens or _Tokens(), is_reasoning_apart=is_apart)
        if not usage.has_tokens:
            return
        created = message.time.created
        event = logged_event(
            "opencode",
            derived_id("opencode", message.id or message.session, created),
            created,
            usage,
            provider=provider,
            model=model,
            session=message.session,
        )
        event.client, event.subscription = self.CLIENT, provider == "github-copilot" or None
        likeness = derived_id("at", created, model, usage.input_tokens, usage.output_tokens)
        kin = (None, likeness) if _is_copy(message) else (likeness, None)
        yield LoggedCall(event, message.path.cwd or message.directory or "", 0, likeness, *kin)


class Kilo(OpenCode):
    CLIENT: ClassVar[str] = "kilo"


def _usage_of(tokens: _Tokens, is_reasoning_apart: bool) -> ReportedUsage:
    """Older versions count reasoning inside the output, for most providers. The total tells."""
    prompt, output, reasoning = tokens.input or 0, tokens.output or 0, tokens.reasoning or 0
    read, write = tokens.cache.read or 0, tokens.cache.write or 0
    if tokens.total:
        is_reasoning_apart = tokens.total >= prompt + output + reasoning + read + write
    return ReportedUsage(
        input_includes_cache=False,
        input_tokens=prompt,
        output_tokens=output + reasoning * (is_reasoning_apart or reasoning > output),
        reasoning_tokens=reasoning,
        cache_read_input_tokens=read,
        cache_creation_input_tokens=write,
    )


def _is_copy(message: _Message) -> bool:
    """A fork gives a message a new id, and leaves it its time."""
    if not (found := _TIME_IN_ID.fullmatch(message.id or "")) or not message.time.created:
        return False
    later_ms = (int(found[1], 16) - message.time.created + MINUTE_MS) % 2**36 - MINUTE_MS
    return later_ms > 100

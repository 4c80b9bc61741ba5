"""The database of cpa-usage-keeper: its calls, its names and its prices. It is only read."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from meterbook.core.errors import BadInput
from meterbook.core.events.decoding import explain
from meterbook.core.events.event import UsageEvent
from meterbook.ingest.sources.cpa.record import Attempt, Converter
from meterbook.ingest.sources.cpa.tokens import add_native_usage
from meterbook.ingest.sources.fields import name
from meterbook.ingest.sources.records import Copies, Progress, Record

# Until Keeper has run these migrations, its rows count tokens in each provider's own way.
_MIGRATIONS = {
    "20260601_backfill_claude_usage_tokens",
    "20260605_backfill_gemini_codex_token_format",
    "20260710_backfill_cache_read_tokens",
}
_CALLS = ("usage_events_archive", "usage_events")

Row = dict[str, Any]


class Keeper:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._tables = {row["name"] for row in self._query("SELECT name FROM sqlite_master")}

    def check(self, file_name: str) -> None:
        columns = {row["name"] for row in self._query("PRAGMA table_info(usage_events)")}
        if not {"id", "timestamp", "input_tokens"} <= columns:
            raise BadInput(f"{file_name}: is not Keeper's app.db; it has no table usage_events")
        applied = {row.get("version") for row in self.rows("schema_migrations")}
        if "cache_read_tokens" not in columns or (
            "schema_migrations" in self._tables and not applied >= _MIGRATIONS
        ):
            raise BadInput(
                f"{file_name}: lacks the migrations that make its token counts comparable; "
                "upgrade Keeper, and start it once"
            )

    def records(self, converter: Converter, progress: Progress) -> Iterator[Record]:
        tables = [table for table in _CALLS if table in self._tables]
        total = sum(next(self._query(f"SELECT count(*) AS n FROM {t}"))["n"] for t in tables)
        # While Keeper archives a row, that row can be in both of its tables.
        only_here = {_CALLS[0]: f"WHERE id NOT IN (SELECT id FROM {_CALLS[1]})"}
        rows = (
            row
            for table in tables
            for row in self._query(f"SELECT * FROM {table} {only_here.get(table, '')} ORDER BY id")
        )
        with closing(Copies()) as copies:
            for number, row in enumerate(rows, 1):
                if number % 1_000 == 0:
                    progress(number / total)
                try:
                    event = _event(row, converter)
                    if (copy := copies.count(event.event_id)) > 1:
                        event.event_id += f"-{copy}"
                    yield Record(f"row {row['id']}", event)
                except BadInput as error:
                    yield Record(f"row {row['id']}", error)

    def aliases(self) -> Iterator[tuple[str, str]]:
        """The names that models were asked for. Keeper uses them for a model with no price."""
        for table in (table for table in _CALLS if table in self._tables):
            if any(c["name"] == "model_alias" for c in self._query(f"PRAGMA table_info({table})")):
                for row in self._query(f"SELECT DISTINCT model, model_alias FROM {table}"):
                    if row.get("model") and row.get("model_alias"):
                        yield name(str(row["model"])) or "", row["model_alias"]

    def rows(self, table: str) -> Iterator[Row]:
        return self._query(f"SELECT * FROM {table}") if table in self._tables else iter(())

    def _query(self, sql: str) -> Iterator[Row]:
        """Nulls are left out, as are the columns that an older file lacks."""
        cursor = self._connection.execute(sql)
        names = [column[0] for column in cursor.description or ()]
        return ({n: v for n, v in zip(names, row, strict=True) if v is not None} for row in cursor)


@contextmanager
def open_keeper(path: Path) -> Iterator[Keeper]:
    """Open Keeper's database, and read one snapshot of it. Keeper may keep running."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as opened:
            opened.text_factory = lambda text: text.decode(errors="replace")
            opened.execute("BEGIN")
            keeper = Keeper(opened)
            keeper.check(path.name)
            yield keeper
    except sqlite3.Error as error:
        raise BadInput(f"{path.name}: cannot be read as Keeper's app.db: {error}") from None


def _event(row: Row, converter: Converter) -> UsageEvent:
    key = row.get("api_group_key")
    if key in (row.get("provider"), row.get("endpoint"), "unknown"):  # its stand-ins for no key
        key = None
    fields = row | {"tokens": row, "api_key": key, "alias": row.get("model_alias")}
    try:
        attempt = msgspec.convert(fields, Attempt, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(explain(error).removeprefix("tokens.")) from None
    event = converter.without_usage(attempt)
    # Keeper puts every provider's counts in OpenAI's way, but its migration misses some old rows
    # of Claude's. Their cache cannot be a part of their input.
    tokens = attempt.tokens
    cache = (tokens.cache_read_tokens or 0) + (tokens.cache_creation_tokens or 0)
    origin = f"{attempt.executor_type} {attempt.provider} {attempt.model}".lower()
    is_unconverted = cache > (tokens.input_tokens or 0) and re.search("claude|anthropic", origin)
    tokens.cache_read_tokens_present = True
    add_native_usage(event, tokens, "claude" if is_unconverted else "openai")
    return event

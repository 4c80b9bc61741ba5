"""Amp keeps each thread as one JSON document, which it writes again as the thread grows."""

from collections.abc import Iterator

from msgspec import Struct, field

from meterbook.ingest.sources.coding_tools.logged_call import LoggedCall, Reader, logged_event
from meterbook.ingest.sources.fields import Tokens, derived_id, reader_of
from meterbook.protocols.usage import ReportedUsage


class _Usage(Struct, rename="camel"):
    model: str | None = None
    timestamp: str | int | None = None
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    cache_read_input_tokens: Tokens = 0
    cache_creation_input_tokens: Tokens = 0


class _Message(Struct, rename="camel"):
    message_id: int | str | None = None
    usage: _Usage | None = None


class _Tokens(Struct):
    input: Tokens = 0
    output: Tokens = 0


class _Entry(Struct, rename="camel"):
    model: str | None = None
    timestamp: str | int | None = None
    to_message_id: int | str | None = None
    tokens: _Tokens = field(default_factory=_Tokens)


class _Ledger(Struct):
    events: list[_Entry] = []


class _Thread(Struct, rename="camel"):
    id: str | None = None
    messages: list[_Message] = []
    # Only older versions have it. It leaves the cache to the messages.
    usage_ledger: _Ledger | None = None


_read_thread = reader_of(_Thread)


class Amp(Reader):
    HAS_DOCUMENTS = True

    def read(self, line: bytes) -> Iterator[LoggedCall]:
        thread = _read_thread(line)
        for used in _calls_in(thread):
            usage = ReportedUsage(
                input_includes_cache=False,
                input_tokens=used.input_tokens or 0,
                output_tokens=used.output_tokens or 0,
                cache_read_input_tokens=used.cache_read_input_tokens or 0,
                cache_creation_input_tokens=used.cache_creation_input_tokens or 0,
            )
            if usage.has_tokens:
                # A fork copies a message with its time.
                event_id = derived_id("amp", used.timestamp, used.model, usage.input_tokens)
                named = {"provider": None, "model": used.model, "session": thread.id}
                yield LoggedCall(logged_event("amp", event_id, used.timestamp, usage, **named))


def _calls_in(thread: _Thread) -> Iterator[_Usage]:
    if not (entries := (thread.usage_ledger or _Ledger()).events):
        yield from (message.usage for message in thread.messages if message.usage)
    by_id = {message.message_id: message.usage for message in thread.messages}
    for entry in entries:
        own = (entry.to_message_id is not None and by_id.get(entry.to_message_id)) or _Usage()
        counts = entry.tokens.input, entry.tokens.output
        cache = own.cache_read_input_tokens, own.cache_creation_input_tokens
        yield _Usage(entry.model, own.timestamp or entry.timestamp, *counts, *cache)

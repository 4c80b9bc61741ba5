"""Claude Code writes a reply again for each of its blocks, and copies it into other sessions."""

import re
from collections.abc import Iterator
from decimal import Decimal

import msgspec
from msgspec import Raw, Struct

from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.events.event import UsageEvent
from meterbook.core.events.usage import usage_of
from meterbook.core.times import parse_time
from meterbook.ingest.sources.coding_tools.logged_call import LoggedCall, project_of
from meterbook.ingest.sources.fields import Tokens, derived_id, name, reader_of

# Providers draw their ids at random. A relay may give every reply the same short word.
_RANDOM_PART = re.compile(r"[A-Za-z0-9]{20,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class _Writes(Struct):
    ephemeral_5m_input_tokens: Tokens = None
    ephemeral_1h_input_tokens: Tokens = None


class _Tools(Struct):
    web_search_requests: Tokens = None


class _Usage(Struct):
    input_tokens: Tokens = None
    output_tokens: Tokens = None
    cache_read_input_tokens: Tokens = None
    cache_creation_input_tokens: Tokens = None
    cache_creation: _Writes | None = None
    server_tool_use: _Tools | None = None
    service_tier: str | None = None
    speed: str | None = None
    iterations: "list[_Usage] | None" = None
    type: str | None = None
    model: str | None = None


class _Message(Struct):
    id: str | None = None
    model: str | None = None
    usage: _Usage | None = None


class _Line(Struct, rename="camel"):
    timestamp: str | int | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    request_id: str | None = None
    cwd: str | None = None
    is_sidechain: bool | None = None
    message: _Message | str | None = None
    cost: Decimal | None = msgspec.field(name="costUSD", default=None)
    tool_use_result: Raw = Raw(b"")
    data: Raw = Raw(b"")


class _Progress(Struct):
    message: _Line | str | None = None


_read_line, _read_progress = reader_of(_Line), reader_of(_Progress)


class ClaudeCode(Struct):
    folder: str = ""
    # The last reply that had no id of its own, and the last line that belongs with it.
    reply_id: str = ""
    reply_prompt: str = ""
    reply_uuid: str | None = None

    def read(self, line: bytes) -> Iterator[LoggedCall]:
        entry = _read_line(line)
        # A command can change the folder; one inside the session's is still its project.
        if entry.cwd and not (
            self.folder and re.match(rf"{re.escape(self.folder)}[/\\]", entry.cwd)
        ):
            self.folder = entry.cwd
        if entry.tool_use_result and entry.parent_uuid == self.reply_uuid:
            self.reply_uuid = entry.uuid
        if b'"usage"' in (data := bytes(entry.data)) and data.startswith(b"{"):
            inner = _read_progress(data).message
            if isinstance(inner, _Line):
                inner.timestamp, inner.is_sidechain = inner.timestamp or entry.timestamp, True
                entry = inner
        message = entry.message
        if isinstance(message, _Message) and message.usage and message.model != "<synthetic>":
            yield from self._logged_calls(entry, message, message.usage)

    def _logged_calls(self, entry: _Line, message: _Message, usage: _Usage) -> Iterator[LoggedCall]:
        at_ms = parse_time("timestamp", entry.timestamp or "")
        reply_id = self._reply_id(entry, message, usage, at_ms)
        advice = [each for each in usage.iterations or () if each.type == "advisor_message"]
        for number, part in enumerate([usage, *advice]):
            suffix = f"-{number}" if number else ""
            # Advice is a millisecond earlier, so that the main model decides the request.
            event = self._event(reply_id + suffix, at_ms - bool(number), part)
            event.request_id = name(entry.request_id) or reply_id
            event.model = name(part.model if number else message.model)
            if entry.cost and not number:
                event.billable_amount, event.currency = entry.cost, "USD"
            # A side thread repeats a reply of the main one under a new request's id, or none.
            likeness = f"{message.id}{suffix}" if message.id and _is_named(entry, message) else None
            if entry.is_sidechain:
                yield LoggedCall(event, 0, likeness, parent=likeness)
            else:
                yield LoggedCall(event, 1, likeness, owner=likeness)

    def _reply_id(self, entry: _Line, message: _Message, usage: _Usage, at_ms: int) -> str:
        if _is_named(entry, message):
            return derived_id("claude", message.id, entry.request_id or None)
        counts = (
            usage.input_tokens,
            usage.cache_read_input_tokens,
            usage.cache_creation_input_tokens,
        )
        prompt = derived_id("prompt", message.id, [count or 0 for count in counts])
        is_next_block = entry.parent_uuid is not None and entry.parent_uuid == self.reply_uuid
        if not (is_next_block and prompt == self.reply_prompt):
            self.reply_id, self.reply_prompt = derived_id("claude", prompt, at_ms), prompt
        self.reply_uuid = entry.uuid
        return self.reply_id

    def _event(self, event_id: str, at_ms: int, usage: _Usage) -> UsageEvent:
        writes = usage.cache_creation or _Writes()
        split = (writes.ephemeral_5m_input_tokens or 0) + (writes.ephemeral_1h_input_tokens or 0)
        event = UsageEvent(
            event_id=event_id,
            org_id=DEFAULT_ORG,
            source_id="claude-code",
            event_time=at_ms,
            request_status="success",
            provider_code="anthropic",
            protocol_type="anthropic",
            project=project_of(self.folder),
            service_tier="fast" if usage.speed == "fast" else name(usage.service_tier),
            input_includes_cache=False,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_input_tokens=usage.cache_read_input_tokens or None,
            cache_creation_input_tokens=usage.cache_creation_input_tokens or split or None,
            cache_creation_1h_input_tokens=writes.ephemeral_1h_input_tokens or None,
            web_search_requests=(usage.server_tool_use or _Tools()).web_search_requests or None,
        )
        # So that the fullest copy wins, whenever and in whatever order they come.
        event.revision = usage_of(event).total_tokens + (event.web_search_requests or 0)
        return event


def _is_named(entry: _Line, message: _Message) -> bool:
    """Whether its ids alone tell this reply from every other."""
    found = _RANDOM_PART.search(message.id or "")
    return bool(entry.request_id or (found and found[0].strip("0-")))

"""Claude Code writes a reply again for each of its blocks, and copies it into other sessions."""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct

from meterbook.core.digests import digest64
from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.errors import BadInput
from meterbook.core.events.event import YEAR_2000_MS, UsageEvent
from meterbook.core.events.usage import usage_of
from meterbook.core.tags import AGENT_TAG
from meterbook.core.times import LAST_MS, parse_time
from meterbook.ingest.sources.coding_tools.logged_call import LoggedCall, Plan, Reader
from meterbook.ingest.sources.fields import derived_id, name, reader_of
from meterbook.protocols import anthropic
from meterbook.protocols.anthropic.usage import declines_in, parse_usage, refusal_in
from meterbook.protocols.counts import as_number
from meterbook.protocols.lenient import at, name_in

# Providers draw their ids at random. A relay may give every reply the same short word.
_RANDOM_PART = re.compile(r"[A-Za-z0-9]{20,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

_ROUTE = re.compile(rb'^\{"type":"api-request-route",.*"credential":"(\w+)"', re.MULTILINE)
# A reply's id shows its cloud, but not the region, on which the price there depends.
_CLOUDS = {"msg_bdrk_": "aws", "msg_vrtx_": "google"}

_COUNTS_IN_ID = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class _Message(Struct):
    id: str | None = None
    model: str | None = None
    usage: dict[str, Any] | None = None
    stop_reason: Any = None
    stop_details: Any = None
    content: Raw = Raw(b"")


class _Line(Struct, rename="camel"):
    timestamp: str | int | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    request_id: str | None = None
    cwd: str | None = None
    session_id: Any = None
    agent_id: Any = None
    is_sidechain: bool | None = None
    message: _Message | str | None = None
    cost: Decimal | None = msgspec.field(name="costUSD", default=None)
    tool_use_result: Raw = Raw(b"")
    data: Raw = Raw(b"")
    type: Any = None
    credential: Any = None


class _Progress(Struct):
    message: _Line | str | None = None


class _Account(Struct, rename="camel"):
    billing_type: str | None = None
    subscription_created_at: str | int | None = None


class _Config(Struct, rename="camel"):
    oauth_account: _Account | None = None
    custom_api_key_responses: Any = None


_read_line, _read_progress = reader_of(_Line), reader_of(_Progress)


class ClaudeCode(Reader):
    folder: str = ""
    # These describe the last reply that had no id of its own, so that its later lines can join it.
    reply_id: str = ""
    reply_prompt: str = ""
    reply_uuid: str | None = None
    # A digest of the last reply's line, without its text. Its next block often adds nothing.
    last_read: int = 0
    # Newer versions note the kind of credential before they use it.
    is_on_plan: bool | None = None

    def begin(self, path: Path) -> None:
        """A subagent has its session's credential."""
        if path.parent.name == "subagents":
            with suppress(OSError), Path(f"{path.parent.parent}.jsonl").open("rb") as file:
                if found := _ROUTE.search(file.read(2**16)):
                    self.is_on_plan = found[1] == b"login"

    def read(self, line: bytes) -> Iterator[LoggedCall]:
        entry = _read_line(line)
        if entry.type == "api-request-route" and entry.credential:
            self.is_on_plan = entry.credential == "login"
        # A command can change the folder. If the new one is inside the old, the project stays.
        if entry.cwd and entry.cwd != self.folder and not _is_inside(entry.cwd, self.folder):
            self.folder = entry.cwd
        if entry.tool_use_result and entry.parent_uuid == self.reply_uuid:
            self.reply_uuid = entry.uuid
        if entry.data and b'"usage"' in (data := bytes(entry.data)) and data.startswith(b"{"):
            inner = _read_progress(data).message
            if isinstance(inner, _Line):
                inner.timestamp, inner.is_sidechain = inner.timestamp or entry.timestamp, True
                inner.session_id = inner.session_id or entry.session_id
                entry = inner
        message = entry.message
        if not isinstance(message, _Message) or message.model == "<synthetic>":
            return  # a synthetic message is one that Claude Code wrote itself
        if message.usage is not None:
            yield from self._logged_calls(entry, message, message.usage)

    def _logged_calls(
        self, entry: _Line, message: _Message, usage_object: dict[str, Any]
    ) -> Iterator[LoggedCall]:
        refusal = refusal_in(message.stop_reason, message.stop_details)
        declines = declines_in(message.content)
        said = (message.id, entry.request_id, entry.is_sidechain, entry.cost, message.model)
        digest = digest64((said, usage_object, refusal, declines))
        if digest == self.last_read and _is_named(entry, message):
            return
        usage = parse_usage(usage_object, refusal, declines).check("message.usage")
        at_ms = parse_time("timestamp", entry.timestamp or "")
        self.last_read = digest if at_ms >= YEAR_2000_MS else 0
        reply_id = self._reply_id(entry, message, at_ms)
        cloud = _CLOUDS.get((message.id or "")[:9])
        main = UsageEvent(
            event_id=reply_id,
            request_id=name(entry.request_id) or reply_id,
            org_id=DEFAULT_ORG,
            source_id="claude-code",
            source="claude-code",
            client="claude-code",
            response_id=name(message.id),
            session_id=name_in(entry.session_id) or None,
            tags={AGENT_TAG: agent} if (agent := name_in(entry.agent_id)) else None,
            event_time=at_ms,
            request_status="success",
            provider_code=cloud or "anthropic",
            protocol_type=anthropic.PROTOCOL.name,
            model=usage.model or name(message.model),
            service_tier=usage.tier or None,
            subscription=False if cloud else self.is_on_plan,
        )
        usage.billable_amount = entry.cost or usage.billable_amount
        events = usage.events(main)
        has_own_id = message.id and _is_named(entry, message)
        for event in events[1:]:
            event.revision = _revision_of(event)
        # The first release had these passes inside the main event, whose revision must not fall.
        split_off = [e.revision or 0 for e in events[1:] if e.event_id.startswith(f"{reply_id}-p")]
        main.revision = _revision_of(main) + sum(split_off) + bool(split_off or main.price_context)
        for event in events:
            if cloud:
                event.price_context = {"region": "unknown"} | (event.price_context or {})
            # A side thread repeats a reply of the main thread, under a new request id or none.
            suffix = event.event_id.removeprefix(reply_id)
            likeness = f"{message.id}{suffix}" if has_own_id else None
            if entry.is_sidechain:
                yield LoggedCall(event, self.folder, 0, likeness, parent=likeness)
            else:
                yield LoggedCall(event, self.folder, 1, likeness, owner=likeness)

    def _reply_id(self, entry: _Line, message: _Message, at_ms: int) -> str:
        """A reply without a unique id is known by its input counts and its first line's time."""
        if _is_named(entry, message):
            return derived_id("claude", message.id, entry.request_id or None)
        # The recipe is frozen, so it takes these fields as written and not as they are parsed.
        counts = [int(as_number((message.usage or {}).get(each)) or 0) for each in _COUNTS_IN_ID]
        prompt = derived_id("prompt", message.id, counts)
        is_next_block = entry.parent_uuid is not None and entry.parent_uuid == self.reply_uuid
        if not (is_next_block and prompt == self.reply_prompt):
            self.reply_id, self.reply_prompt = derived_id("claude", prompt, at_ms), prompt
        self.reply_uuid = entry.uuid
        return self.reply_id


def _revision_of(event: UsageEvent) -> int:
    """The revision grows with the usage, so the fullest copy wins in whatever order they come.

    Reasoning is a part of the output and adds nothing to the total. It adds 1 here, because books
    may hold the same line without it, and at the same revision that would be a conflict.
    """
    usage = usage_of(event)
    return usage.total_tokens + usage.web_searches + bool(usage.reasoning_tokens)


def _is_inside(inner: str, outer: str) -> bool:
    return bool(outer) and inner.startswith((f"{outer}/", f"{outer}\\"))


def _is_named(entry: _Line, message: _Message) -> bool:
    """Whether its ids alone tell this reply from every other."""
    found = _RANDOM_PART.search(message.id or "")
    return bool(entry.request_id or (found and found[0].strip("0-")))


def plan_at(place: Path) -> Plan | None:
    """Older logs do not say, so we look at how Claude Code is signed in now."""
    for folder in place.absolute().parents[:2] if place.name == "projects" else ():
        with suppress(OSError, ValueError, msgspec.DecodeError, BadInput):
            text = (folder / ".claude.json").read_bytes()
            config = msgspec.json.decode(text, type=_Config)
            account = config.oauth_account or _Account()
            if "subscription" not in (account.billing_type or ""):
                return None
            began_ms = parse_time("time", account.subscription_created_at or YEAR_2000_MS)
            has_used_a_key = at(config.custom_api_key_responses, "approved")
            return Plan(began_ms, LAST_MS if has_used_a_key else began_ms)
    return None

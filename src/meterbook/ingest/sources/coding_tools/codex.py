"""Codex writes running totals, writes them again unchanged, and copies them into each fork."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec import UNSET, Raw, Struct, UnsetType, field

from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.core.tags import AGENT_TAG
from meterbook.core.times import MINUTE_MS, parse_time
from meterbook.ingest.sources.coding_tools.logged_call import LoggedCall, LoggedQuota, Reader
from meterbook.ingest.sources.fields import derived_id, name, reader_of
from meterbook.protocols import openai
from meterbook.protocols.lenient import at, name_in
from meterbook.protocols.openai.usage import parse_usage


class Counts(NamedTuple):
    """The input includes the cache, and the output the reasoning. Ids rest on this order."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0

    def as_response_usage(self) -> dict[str, object]:
        """Codex flattens the usage of OpenAI's responses. This gives it its shape back."""
        return {
            "input_tokens": self.input,
            "input_tokens_details": {
                "cached_tokens": self.cache_read,
                "cache_write_tokens": self.cache_write,
            },
            "output_tokens": self.output,
            "output_tokens_details": {"reasoning_tokens": self.reasoning},
        }


_NOTHING = Counts()
_TIERS = {"fast": "priority", "standard": "default"}


class _Usage(Struct):
    input_tokens: int = 0
    cached_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None
    output_tokens: int = 0
    reasoning_output_tokens: int | None = None

    @property
    def counts(self) -> Counts:
        return Counts(
            self.input_tokens,
            self.cached_input_tokens or 0,
            self.cache_write_input_tokens or 0,
            self.output_tokens,
            self.reasoning_output_tokens or 0,
        )


class _Info(Struct):
    total_token_usage: _Usage | None = None
    last_token_usage: _Usage | None = None


class _Spawn(Struct):
    parent_thread_id: str | None = None


class _Subagent(Struct):
    thread_spawn: _Spawn | None = None


class _Source(Struct):
    subagent: _Subagent | str | None = None


class _Settings(Struct):
    service_tier: str | UnsetType | None = UNSET


class _Limits(Struct):
    limit_id: object = None
    plan_type: object = None
    primary: object = None
    secondary: object = None

    def as_headers(self) -> dict[str, str]:
        """Codex took them from these headers. Older versions count the seconds to a reset."""
        fields = {
            "used_percent": "used-percent",
            "window_minutes": "window-minutes",
            "resets_in_seconds": "reset-at",
            "resets_at": "reset-at",
        }
        return {"x-codex-plan-type": name_in(self.plan_type)} | {
            f"x-codex-{window}-{header}": str(value)
            for window in ("primary", "secondary")
            for key, header in fields.items()
            if (value := at(getattr(self, window), key)) is not None
        }


class _Payload(Struct):
    id: str | None = None
    session_id: str | None = None
    cwd: str | None = None
    model: str | None = None
    model_provider: str | None = None
    forked_from_id: str | None = None
    source: _Source | str | None = None
    thread_id: str | None = None
    thread_settings: _Settings | None = None
    info: _Info | None = None
    rate_limits: _Limits | None = None
    usage: _Usage | None = None
    response_id: str | None = None
    compaction_response_id: str | None = None


class _Line(Struct):
    type: str | None = None
    timestamp: str | int | None = None
    payload: Raw = Raw(b"{}")


class _Typed(Struct):
    type: object = None


class _Response(Struct):
    id: str
    timestamp: str | int
    counts: Counts


_read_line, _read_payload, _read_type = reader_of(_Line), reader_of(_Payload), reader_of(_Typed)


class Codex(Reader):
    session: str | None = None
    parent: str | None = None
    folder: str = ""
    provider: str | None = None
    model: str | None = None
    tier: str | None = None
    is_on_plan: bool = False
    is_replaying: bool = False
    # A fork writes its copies at once. Newer versions also say where they end.
    copying_until_ms: int = 0
    totals: Counts = _NOTHING
    # A compaction can be missing from the totals. Its lines come in any order.
    last_counted: Counts = _NOTHING
    uncounted: _Response | None = None
    compaction_id: str | None = None
    # For a subagent, the session that it works for.
    root: str | None = None
    # The latest word on each of the plan's limits, and its time.
    limits: dict[str, tuple[str | int, _Limits]] = field(default_factory=dict)

    def read(self, line: bytes) -> Iterator[LoggedCall]:
        entry = _read_line(line)
        kind = _read_type(entry.payload).type if entry.type == "event_msg" else entry.type
        if kind == "token_count":
            yield from self._count(_read_payload(entry.payload), entry.timestamp or "")
        elif kind in ("token_usage_record", "compacted"):
            yield from self._compaction(_read_payload(entry.payload), entry.timestamp or "")
        # Only the first such line is this session's. Later ones were copied from a parent.
        elif kind == "session_meta" and self.session is None:
            self._begin(_read_payload(entry.payload))
            if self.parent and entry.timestamp:
                self.copying_until_ms = parse_time("timestamp", entry.timestamp) + MINUTE_MS
        elif kind in ("turn_context", "thread_settings_applied"):
            self._take_settings(_read_payload(entry.payload))

    def quotas(self) -> list[LoggedQuota]:
        found = []
        for limit, (timestamp, limits) in self.limits.items():
            with suppress(BadInput):
                at_ms = parse_time("timestamp", timestamp)
                found.append(LoggedQuota(limit, at_ms, limits.as_headers()))
        return found

    def _begin(self, meta: _Payload) -> None:
        self.session, self.provider, self.folder = meta.id, meta.model_provider, meta.cwd or ""
        self.parent = meta.forked_from_id
        match meta.source:
            case _Source(subagent=_Subagent(thread_spawn=_Spawn(parent_thread_id=spawned_by))):
                self.parent, self.root = self.parent or spawned_by, meta.session_id or spawned_by

    def _take_settings(self, payload: _Payload) -> None:
        self.model, self.folder = payload.model or self.model, payload.cwd or self.folder
        if (tier := (payload.thread_settings or _Settings()).service_tier) is not UNSET:
            self.tier = _TIERS.get(tier or "", tier)
        self._note_thread(payload)

    def _note_thread(self, payload: _Payload) -> None:
        if payload.thread_id and self.parent:
            self.is_replaying, self.copying_until_ms = payload.thread_id != self.session, 0

    def _count(self, payload: _Payload, timestamp: str | int) -> Iterator[LoggedCall]:
        limits, info = payload.rate_limits or _Limits(), payload.info or _Info()
        self.is_on_plan = self.is_on_plan or bool(limits.plan_type or limits.primary)
        if (limits.primary or limits.secondary) and not self.is_replaying:
            self.limits[name_in(limits.limit_id) or "codex"] = timestamp, limits
        before, used = self.totals, info.last_token_usage.counts if info.last_token_usage else None
        if info.total_token_usage:
            self.totals = info.total_token_usage.counts
            if self.totals == before:
                return
            used = used or _since(before, self.totals)
        if not (used and any(used)):
            return
        self.last_counted = used
        response_id = None
        if (response := self.uncounted) and response.counts == used:
            self.uncounted, response_id = None, response.id
            if response.id == self.compaction_id:
                # This usage has already been reported, as a compaction.
                return
        # The running totals identify a call within its session. Its time cannot, because a fork
        # gives its copies new times.
        place = self.totals if info.total_token_usage else (timestamp, used)
        self.session = self.session or derived_id("session", timestamp, used)
        event = self._event(derived_id("codex", self.session, place), timestamp, used, response_id)
        if not self.is_replaying:
            call = LoggedCall(
                event, self.folder, 0, derived_id("at", place), self.session, self.parent
            )
            call.may_be_copy = int(event.event_time) < self.copying_until_ms
            yield call

    def _compaction(self, payload: _Payload, timestamp: str | int) -> Iterator[LoggedCall]:
        self._note_thread(payload)
        self.compaction_id = payload.compaction_response_id or self.compaction_id
        if payload.response_id and payload.usage and payload.usage.counts != self.last_counted:
            self.uncounted = _Response(payload.response_id, timestamp, payload.usage.counts)
        response = self.uncounted
        if response and response.id == self.compaction_id and not self.is_replaying:
            event_id = derived_id("codex", "compaction", response.id)
            event = self._event(event_id, response.timestamp, response.counts, response.id)
            yield LoggedCall(event, self.folder)

    def _event(
        self, event_id: str, timestamp: str | int, used: Counts, response_id: str | None
    ) -> UsageEvent:
        event = UsageEvent(
            event_id=event_id,
            org_id=DEFAULT_ORG,
            source_id="codex",
            source="codex",
            client="codex",
            response_id=name(response_id),
            session_id=name(self.root or self.session),
            tags={AGENT_TAG: name(self.session) or ""} if self.root else None,
            event_time=parse_time("timestamp", timestamp),
            request_status="success",
            provider_code=name(self.provider) or "openai",
            protocol_type=openai.PROTOCOL.name,
            model=name(self.model),
            service_tier=name(self.tier),
            subscription=self.is_on_plan or None,
        )
        usage = parse_usage(used.as_response_usage())
        usage.check("payload").add_to(event)
        return event


def _since(before: Counts, now: Counts) -> Counts:
    """What was used between two running totals. Totals that fall have restarted from zero."""
    if now.input < before.input or now.output < before.output:
        return now
    return Counts(*(max(0, new - old) for old, new in zip(before, now, strict=True)))

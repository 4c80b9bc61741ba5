"""One usage record of CLIProxyAPI as an event. No clear key, address or error text is kept."""

import re
from collections import OrderedDict
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any

from msgspec import Struct

from meterbook.core.digests import secret_digest
from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.core.events.outcome import precise_error_code
from meterbook.core.times import MINUTE_MS, parse_time
from meterbook.ingest.sources.cpa.tokens import Breakdown, Native, add_usage
from meterbook.ingest.sources.fields import derived_id, name, reader_of, status_code
from meterbook.protocols.clients import client_of
from meterbook.protocols.lenient import name_in
from meterbook.protocols.openai.responses import billed_tier
from meterbook.protocols.registry import protocol_of, quota_headers

# Longer than any wait between a failure and its retry.
_PAUSE_MS_MAX = 5 * MINUTE_MS
_IDS_REMEMBERED_MAX = 20_000
_TURNS_REMEMBERED_MAX = 20


@dataclass(slots=True)
class _Request:
    id: str
    start_ms: int
    end_ms: int
    # The start of the attempt that ended this turn, once one has.
    closed_ms: int | None = None


class Requests:
    def __init__(self) -> None:
        self._recent: OrderedDict[tuple[str, str], list[_Request]] = OrderedDict()

    def id_for(
        self, key: str, given: str | None, span: tuple[int, int], ends_a_turn: bool, has_turns: bool
    ) -> str | None:
        if not given:
            return None
        start_ms, end_ms = span
        known = self._recent[key, given] = self._recent.pop((key, given), [])
        if len(self._recent) > _IDS_REMEMBERED_MAX:
            self._recent.popitem(last=False)
        near = [r for r in known if max(start_ms - r.end_ms, r.start_ms - end_ms) <= _PAUSE_MS_MAX]
        if has_turns:
            near = [r for r in near if _is_of_turn(r, start_ms, ends_a_turn)]
        if not near:
            # The first keeps the plain id, so that a retry still joins it after a restart.
            is_plain = not (known or has_turns)
            near = [_Request(given if is_plain else f"{given[:200]}-{start_ms}", *span)]
            known[:] = sorted([*known[-_TURNS_REMEMBERED_MAX:], *near], key=lambda r: r.start_ms)
        request = near[0]
        request.start_ms = min(request.start_ms, start_ms)
        request.end_ms = max(request.end_ms, end_ms)
        if ends_a_turn:
            request.closed_ms = start_ms
        return request.id


def _is_of_turn(turn: _Request, start_ms: int, ends_a_turn: bool) -> bool:
    if turn.closed_ms is None:
        return not ends_a_turn or turn.start_ms <= start_ms
    # If a turn made an image, that is a second successful record with the same start.
    return start_ms == turn.closed_ms if ends_a_turn else start_ms <= turn.closed_ms


SOURCE_ID = "cliproxyapi"

_FRACTION = re.compile(r":\d\d\.\d{3}(\d{1,6})")
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+")
_ERROR_CODE = re.compile(r'"(?:type|code|status)"\s*:\s*"([A-Za-z_]{3,48})"')


class _Fail(Struct):
    status_code: int | None = None
    body: str | None = None


class Attempt(Struct, kw_only=True):
    timestamp: str
    tokens: Native
    token_breakdown: Breakdown | None = None
    execution_id: str | None = None
    request_id: str | None = None
    api_key: str | None = None
    auth_index: str | None = None
    auth_type: str | None = None
    provider: str | None = None
    executor_type: str | None = None
    model: str | None = None
    alias: str | None = None
    endpoint: str | None = None
    service_tier: str | None = None
    response_service_tier: str | None = None
    latency_ms: int | None = None
    ttft_ms: int | None = None
    generate: bool | None = None
    failed: bool | None = None
    fail: _Fail | None = None
    session_id: Any = None
    user_agent: Any = None
    # A sign-in's e-mail address. For other upstreams it can be a clear key.
    source: Any = None
    response_headers: dict[str, list[str] | None] | None = None


_read_attempt = reader_of(Attempt)


class Converter:
    """Takes the records of one CLIProxyAPI, in the order that they were published."""

    def __init__(self, org_id: str, zone: tzinfo) -> None:
        self._org_id, self._zone, self._requests = org_id, zone, Requests()
        # The e-mail address of each upstream that has one, by its id. No event holds it.
        self.upstream_names: dict[str, str] = {}

    def convert(self, record: bytes) -> UsageEvent | None:
        """Return the record's event, or None if the record is a control message."""
        try:
            attempt = _read_attempt(record)
        except BadInput:
            if re.fullmatch(rb'\s*\{\s*"(support_)?refresh"\s*:\s*\w+\s*\}\s*', record):
                return None
            raise
        event, source = self.without_usage(attempt), name_in(attempt.source)
        is_named = attempt.auth_type == "oauth" and source != attempt.api_key
        if event.credential_id and is_named and _EMAIL.fullmatch(source):
            self.upstream_names[event.credential_id] = source
        add_usage(
            event,
            attempt.tokens,
            attempt.token_breakdown,
            f"{attempt.executor_type or ''} {attempt.provider or ''}",
        )
        return event

    def without_usage(self, attempt: Attempt) -> UsageEvent:
        a, fail = attempt, attempt.fail or _Fail()
        start_ms, body = parse_time("timestamp", a.timestamp, self._zone), fail.body or ""
        key = secret_digest(a.api_key.strip()) if a.api_key and a.api_key.strip() else None
        method, _, path = (a.endpoint or "").rpartition(" ")
        is_canceled = fail.status_code == 499 or "context canceled" in body[:2_000]
        status = "canceled" if a.failed and is_canceled else "error" if a.failed else "success"
        codes = [code for code in _ERROR_CODE.findall(body[:2_000]) if code != "error"]
        headers = [(n, values[0]) for n, values in (a.response_headers or {}).items() if values]
        tier = a.response_service_tier or a.service_tier or ""
        is_warm_up = a.executor_type == "CodexWebsocketsExecutor" and not a.tokens.total_tokens
        return UsageEvent(
            event_id=_event_id(a, key),
            org_id=self._org_id,
            source_id=SOURCE_ID,
            source=SOURCE_ID,
            session_id=name_in(a.session_id) or None,
            client=client_of(name_in(a.user_agent)),
            event_time=start_ms,
            request_id=self._requests.id_for(
                key or "",
                name(a.request_id),
                (start_ms, start_ms + (a.latency_ms or 0)),
                ends_a_turn=status != "error",
                has_turns=method == "GET",
            ),
            request_status=status,
            http_status_code=status_code(fail.status_code),
            error_code=precise_error_code(codes[0] if codes else "", body) or None,
            account_id=key,
            virtual_key_id=key,
            credential_id=name(a.auth_index),
            provider_code=_known(a.provider),
            protocol_type=protocol_of(path),
            request_path=name(path.partition("?")[0]),
            model=_known(a.model),
            requested_model=_known(a.alias),
            service_tier=name(
                billed_tier(a.service_tier or "", tier) if a.provider == "codex" else tier
            ),
            # A sign-in from a file usually means a flat plan. Vertex uses one too, but bills by the
            # token.
            subscription=(a.auth_type == "oauth" and a.provider != "vertex") or None,
            generate=not is_warm_up if a.generate is None else a.generate,
            latency_ms=a.latency_ms,
            ttft_ms=a.ttft_ms or None,
            quota_headers=quota_headers(headers),
        )


def _event_id(attempt: Attempt, key: str | None) -> str:
    """The id uses only fields that Keeper stores too, so a call from both is one event."""
    a = attempt
    if a.execution_id:
        # An image that the attempt made is a second record, under another model.
        return derived_id("cpa", a.execution_id, a.model or "")
    finer = _FRACTION.search(a.timestamp)
    texts = (a.request_id, key, a.auth_index, a.provider, a.model, a.endpoint)
    return derived_id(
        "cpa",
        # A time without a zone goes into the id as written, so a change of zone leaves the id
        # alone.
        parse_time("timestamp", a.timestamp, UTC),
        int(finer[1].ljust(6, "0")) if finer else 0,
        [text or "" for text in texts],
        a.latency_ms or 0,
        a.tokens.total_tokens or 0,
        bool(a.failed),
    )


def _known(text: str | None) -> str | None:
    return None if text == "unknown" else name(text)

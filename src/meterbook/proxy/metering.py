"""Turns an attempt at an upstream into usage events."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256

from msgspec import structs

from meterbook.core.events.event import UsageEvent
from meterbook.core.times import now_ms
from meterbook.protocols.base import Counts, Reader
from meterbook.protocols.openai import ResponsesReader
from meterbook.protocols.quota_headers import quota_headers
from meterbook.proxy.request import RequestInfo
from meterbook.proxy.routing import Target
from meterbook.proxy.tap import Tap

_ENDINGS = {"failed": "error", "cancelled": "canceled"}
_BACKGROUND_IDS_MAX = 10_000

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class Attempt:
    info: RequestInfo
    target: Target
    request_id: str
    number: int
    started_ms: int = field(default_factory=now_ms)
    started_at: float = field(default_factory=time.monotonic)
    http_status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    tap: Tap | None = None
    revision: int = 0


class Meter:
    def __init__(self, emit: Callable[[UsageEvent], None]) -> None:
        self._emit = emit
        # Who began each recent background response: it is theirs, whoever fetches it.
        self._began: dict[str, RequestInfo] = {}

    def record(self, attempt: Attempt, status: str, error_code: str = "") -> None:
        """Report the attempt as it stands. Reported again, it is a revision."""
        try:
            for event in self._events(attempt, status, error_code):
                self._emit(event)
        except Exception:
            _log.exception("a call could not be metered")
        attempt.revision += 1

    def _events(self, attempt: Attempt, status: str, error_code: str) -> list[UsageEvent]:
        info, reader = attempt.info, attempt.tap.reader if attempt.tap else Reader()
        background_id = self._background_id(attempt, reader)
        if info.route.is_repeat:
            if not (background_id and isinstance(reader, ResponsesReader) and reader.has_ended):
                return []
            info = self._began.get(background_id, info)

        event = _event(attempt, info, status, reader.error_code or error_code)
        event.model, event.service_tier = reader.model or info.model, reader.tier or None
        if reader.counts:
            _add_counts(event, reader.counts)
            event.usage_quality = None if reader.is_final else "partial"
        if background_id and isinstance(reader, ResponsesReader):
            # The call that began it and every fetch report one event, at the stage it has reached.
            event.event_id, event.revision, event.generate = background_id, 0, False
            if reader.has_ended:
                event.revision = 2 if event.input_tokens or event.output_tokens else 1
                event.request_status = _ENDINGS.get(reader.status, "success")
        if attempt.info.route.is_repeat:
            event.ttft_ms = event.latency_ms = None

        events = [event]
        for number, (model, counts) in enumerate(reader.other_models().items(), 1):
            # A millisecond earlier, so that the main model's event decides the request.
            advice = _event(attempt, info, status, "")
            advice.event_id, advice.event_time = (
                f"{event.event_id}-{number}",
                int(event.event_time) - 1,
            )
            advice.model, advice.generate, advice.quota_headers = model, False, None
            _add_counts(advice, counts)
            events.append(advice)
        return events

    def _background_id(self, attempt: Attempt, reader: Reader) -> str | None:
        if not (isinstance(reader, ResponsesReader) and reader.response_id):
            return None
        info, upstream = attempt.info, attempt.target.upstream
        named = f"{upstream.provider or upstream.name}/{reader.response_id}"
        event_id = f"background-{sha256(named.encode()).hexdigest()[:32]}"
        if info.route.is_repeat:
            return event_id if reader.is_background or event_id in self._began else None
        if not (reader.is_background or (info.is_background and not reader.has_ended)):
            return None
        self._began[event_id] = info
        if len(self._began) > _BACKGROUND_IDS_MAX:
            del self._began[next(iter(self._began))]
        return event_id


def _event(attempt: Attempt, info: RequestInfo, status: str, error_code: str) -> UsageEvent:
    caller, upstream, tap = info.caller, attempt.target.upstream, attempt.tap
    first_at = tap and ((tap.is_stream and tap.first_output_at) or tap.first_byte_at)
    return UsageEvent(
        event_id=f"{attempt.request_id}-{attempt.number}",
        revision=attempt.revision,
        request_id=attempt.request_id,
        event_time=now_ms(),
        occurred_at=attempt.started_ms,
        org_id=caller.key.org_id,
        account_id=caller.key.account_id,
        seat_id=caller.key.seat_id,
        virtual_key_id=caller.key.id,
        binding_id=caller.key.binding_id,
        credential_id=upstream.name,
        virtual_key_hash=caller.digest,
        real_key_hash=attempt.target.key_digest if caller.is_virtual else caller.digest,
        provider_code=upstream.provider or upstream.name,
        protocol_type=upstream.protocol,
        requested_model=info.model,
        request_path=info.path,
        project=info.project or None,
        subscription=upstream.subscription or caller.has_subscription or None,
        request_status=status,
        http_status_code=attempt.http_status,
        error_code=error_code or None,
        generate=info.route.generates,
        ttft_ms=_since_ms(attempt.started_at, first_at) if first_at else None,
        latency_ms=_since_ms(attempt.started_at, time.monotonic()),
        quota_headers=quota_headers(attempt.headers.items()),
    )


def _add_counts(event: UsageEvent, counts: Counts) -> None:
    for name, value in structs.asdict(counts).items():
        setattr(event, name, value)
    if counts.billable_amount is not None:
        event.currency = "USD"


def _since_ms(start: float, end: float) -> int:
    return max(1, round((end - start) * 1_000))

"""Turns an attempt at an upstream into usage events."""

import asyncio
import logging
import time
from collections.abc import Callable

from meterbook.core.events.event import UsageEvent
from meterbook.core.times import now_ms
from meterbook.protocols.openai.responses import billed_tier
from meterbook.protocols.reader import Reader
from meterbook.protocols.registry import context_in_url, quota_headers
from meterbook.proxy import jobs
from meterbook.proxy.attempt import Attempt
from meterbook.proxy.job_store import JobStore
from meterbook.proxy.request import RequestInfo
from meterbook.proxy.routing import Target

_ROOM_SECONDS = 0.01

_log = logging.getLogger(__name__)


class Meter:
    def __init__(
        self, emit: Callable[[UsageEvent], None], has_room: Callable[[], bool], job_store: JobStore
    ) -> None:
        self._emit, self._has_room, self._job_store = emit, has_room, job_store

    def record(self, attempt: Attempt, status: str, error_code: str = "") -> None:
        """Report the attempt as it stands. A second report of it is a revision of the first."""
        try:
            if attempt.info.is_metered:
                for event in self._events(attempt, status, error_code):
                    self._emit(event)
        except Exception:
            _log.exception("a call could not be metered")
        attempt.revision += 1

    async def record_results(self, attempt: Attempt, reader: Reader) -> None:
        """A file can hold more results than the queue, so its download waits for room there."""
        file = jobs.ResultsFile(self._job_store, _event(attempt, reader, "success"), reader)
        for result in reader.results:
            while not self._has_room():
                await asyncio.sleep(_ROOM_SECONDS)
            for event in file.events_of(result):
                self._emit(event)
        reader.results.clear()

    def _events(self, attempt: Attempt, status: str, error_code: str) -> list[UsageEvent]:
        store, tap, is_fetch = self._job_store, attempt.tap, attempt.info.route.is_repeat
        reader = tap.reader if tap else Reader(attempt.info.fields)
        call = _event(attempt, reader, status, error_code)
        if reader.batches:
            return [e for b in reader.batches for e in jobs.of_batch(store, call, b, is_fetch)]
        if reader.results_path:
            is_read = status == "success" and attempt.http_status == 200 and not reader.results
            file = jobs.ResultsFile(store, call, reader)
            return file.once_read() if is_read and tap and tap.has_read_all else []
        if (event := jobs.of_background(store, call, reader, is_fetch)) is None:
            return []
        if reader.usage is None:
            return [event]
        event.usage_quality = None if reader.is_final else "partial"
        events = reader.usage.events(event)
        if attempt.reported_model not in ("", event.model):
            # Another model has taken over since the last report, whose id stays with its own model.
            same = next((e for e in events if e.model == attempt.reported_model), event)
            event.event_id, same.event_id = same.event_id, event.event_id
        attempt.reported_model = attempt.reported_model or event.model or ""
        return events


def event_before(info: RequestInfo, target: Target, at_ms: int) -> UsageEvent:
    """What is known of a call's event before it goes out."""
    event = _event(Attempt(info, target, "", 1, at_ms), Reader(info.fields), "success")
    event.event_time = at_ms
    return event


def _event(attempt: Attempt, reader: Reader, status: str, error_code: str = "") -> UsageEvent:
    info, upstream, tap = attempt.info, attempt.target.upstream, attempt.tap
    caller, asked = info.caller, reader.request
    first_at = tap and (tap.first_output_at or tap.first_byte_at)
    is_on_plan = upstream.subscription or caller.has_subscription
    is_codex = is_on_plan or upstream.base_url.startswith("https://chatgpt.com/")
    context = asked.price_context + context_in_url(upstream.base_url + info.path)
    return UsageEvent(
        event_id=f"{attempt.request_id}-{attempt.number}",
        revision=attempt.revision,
        request_id=attempt.request_id,
        event_time=now_ms(),
        occurred_at=info.admitted_ms or attempt.started_ms,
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
        model=reader.model or asked.model,
        requested_model=asked.model,
        service_tier=(billed_tier(asked.tier, reader.tier) if is_codex else reader.tier) or None,
        price_context=dict(context) or None,
        request_path=info.path,
        project=info.labels.project or None,
        source="proxy",
        response_id=reader.response_id or None,
        session_id=info.labels.session,
        client=info.labels.client,
        tags=info.labels.tags,
        subscription=is_on_plan or None,
        request_status=status,
        http_status_code=attempt.http_status,
        error_code=reader.error_code or error_code or None,
        generate=info.route.generates,
        ttft_ms=_since_ms(attempt.started_at, first_at) if first_at else None,
        latency_ms=_since_ms(attempt.started_at, time.monotonic()),
        quota_headers=quota_headers(attempt.headers.items()),
    )


def _since_ms(start: float, end: float) -> int:
    return max(1, round((end - start) * 1_000))

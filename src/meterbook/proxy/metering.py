"""Turns an attempt at an upstream into usage events."""

import logging
import time
from collections.abc import Callable

from meterbook.core.events.event import UsageEvent
from meterbook.core.times import now_ms
from meterbook.protocols.reader import Reader
from meterbook.protocols.registry import quota_headers
from meterbook.proxy.attempt import Attempt
from meterbook.proxy.jobs import BackgroundJobs
from meterbook.proxy.request import RequestInfo

_log = logging.getLogger(__name__)


class Meter:
    def __init__(self, emit: Callable[[UsageEvent], None]) -> None:
        self._emit, self._jobs = emit, BackgroundJobs()

    def record(self, attempt: Attempt, status: str, error_code: str = "") -> None:
        """Report the attempt as it stands. A second report of it is a revision of the first."""
        try:
            for event in self._events(attempt, status, error_code):
                self._emit(event)
        except Exception:
            _log.exception("a call could not be metered")
        attempt.revision += 1

    def _events(self, attempt: Attempt, status: str, error_code: str) -> list[UsageEvent]:
        info, reader = attempt.info, attempt.tap.reader if attempt.tap else Reader()
        job, usage = reader.job, reader.usage
        job_event_id = self._jobs.event_id_for(attempt, job) if job else None
        if info.route.is_repeat:
            # Fetching a result costs nothing, but it is how we learn a background job's usage.
            if not (job and job_event_id and job.ending):
                return []
            info = self._jobs.begun_by(job_event_id) or info

        event = _event(attempt, info, status, reader.error_code or error_code)
        event.model, event.service_tier = reader.model or info.fields.model, reader.tier or None
        if usage:
            usage.add_to(event)
            event.usage_quality = None if reader.is_final else "partial"
        if job and job_event_id:
            # The call that began the job and every fetch of it report the same event. The revision
            # is the stage that the job has reached: running, ended, or ended with usage.
            event.event_id, event.revision, event.generate = job_event_id, 0, False
            if job.ending:
                event.revision = 2 if event.input_tokens or event.output_tokens else 1
                event.request_status = job.ending
        if attempt.info.route.is_repeat:
            event.ttft_ms = event.latency_ms = None
        return [event, *usage.other_events(event)] if usage else [event]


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
        requested_model=info.fields.model,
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


def _since_ms(start: float, end: float) -> int:
    return max(1, round((end - start) * 1_000))

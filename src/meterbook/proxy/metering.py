"""Turns an attempt at an upstream into usage events."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode

from meterbook.core.events.event import UsageEvent
from meterbook.core.times import now_ms
from meterbook.protocols.openai.responses import billed_tier
from meterbook.protocols.reader import Reader
from meterbook.protocols.registry import AUTH_PARAMETERS, context_in_url, quota_headers
from meterbook.proxy.attempt import Attempt
from meterbook.proxy.labelling import MadeUp
from meterbook.proxy.objects import jobs
from meterbook.proxy.objects.owners import Owners
from meterbook.proxy.objects.store import Fetch, ProviderObject, name_of, owner_name
from meterbook.proxy.request import RequestInfo
from meterbook.proxy.routing import Target
from meterbook.proxy.tally import Tally
from meterbook.proxy.under_way import UnderWay

_ROOM_SECONDS = 0.01

_log = logging.getLogger(__name__)


class Meter:
    def __init__(
        self,
        emit: Callable[[UsageEvent], None],
        has_room: Callable[[], bool],
        owners: Owners,
        folder: Path,
    ) -> None:
        self._emit, self._has_room, self._owners = emit, has_room, owners
        self._store, self._made_up = owners.store, MadeUp()
        self.under_way = UnderWay(folder, _if_interrupted)
        # The batches and background responses whose end has been reported.
        self.ended_jobs: set[str] = set()
        self.tallies = defaultdict[str, Tally](Tally)

    def begin(self, attempt: Attempt) -> None:
        if attempt.info.may_cost:
            self.under_way.begin(attempt)

    def record(
        self, attempt: Attempt, status: str, error_code: str = "", is_last: bool = True
    ) -> None:
        """Report the attempt as it stands. A second report of it is a revision of the first."""
        try:
            if attempt.info.is_recorded:
                for event in self._events(attempt, status, error_code, is_last):
                    self._emit(event)
        except Exception:
            _log.exception("a call could not be metered")
        if not attempt.revision:
            self.tallies[attempt.target.upstream.name].add(
                status,
                attempt.http_status,
                bool(attempt.tap),
                time.monotonic() - attempt.started_at,
            )
        attempt.revision += 1
        (self.under_way.end if is_last else self.under_way.revise)(attempt)

    async def note_news(self, attempt: Attempt) -> None:
        """A file can hold more results than the queue, so its download waits for room there."""
        assert attempt.tap
        reader = attempt.tap.reader
        if self._note_made(attempt, reader) and not attempt.info.route.generates:
            await self._owners.tell_now()
        if reader.results and (file := self._results_file(attempt, reader)):
            for result in reader.results:
                while not self._has_room():
                    await asyncio.sleep(_ROOM_SECONDS)
                for event in file.events_of(result):
                    self._emit(event)
        reader.results.clear()

    def _note_made(self, attempt: Attempt, reader: Reader) -> bool:
        """Keep who made the reply's object, if any call could later ask for it."""
        info, kind = attempt.info, attempt.info.route.makes
        if not kind or attempt.made_id == reader.made_id:
            return False
        attempt.made_id, is_job = reader.made_id, jobs.runs_on(reader)
        is_kept = info.is_on_orgs_key and not reader.request.is_unstored
        if attempt.is_refused or not (is_job or is_kept or info.fields.batch_bounds):
            return False
        name = name_of(kind, attempt.target.provider, reader.made_id)
        owner = owner_name(info.caller.owner, info.caller.key.id)
        made = ProviderObject(info.caller.key.org_id, owner, batch_bounds=info.fields.batch_bounds)
        made.upstream, key = attempt.target.upstream.name, attempt.target.key
        made.key_mark = key.mark if key else ""
        if is_job:
            made.begun = jobs.as_begun(name, _event(attempt, reader, "success"))
            made.begun.hold_micros = _hold_of(attempt)
            made.fetch = _fetch_of(attempt) if info.is_on_orgs_key else None
            self.under_way.revise(attempt)
        self._store.add(name, made)
        return True

    def _results_file(self, attempt: Attempt, reader: Reader) -> jobs.ResultsFile | None:
        if (about := attempt.info.address.about) is None:
            return None
        call = _event(attempt, reader, "success")
        file = jobs.ResultsFile(self._store, call, about, reader.results_path)
        return file if file.is_output else None

    def _events(
        self, attempt: Attempt, status: str, error_code: str, is_last: bool
    ) -> list[UsageEvent]:
        store, tap, is_fetch = self._store, attempt.tap, attempt.info.route.is_repeat
        reader = tap.reader if tap else Reader(attempt.info.fields)
        self._note_made(attempt, reader)
        call = _event(attempt, reader, status, error_code)
        if reader.batches:
            return [e for b in reader.batches for e in jobs.of_batch(store, call, b, is_fetch)]
        if reader.results_path:
            is_read = status == "success" and attempt.http_status == 200 and not reader.results
            file = self._results_file(attempt, reader)
            return file.once_read() if file and is_read and tap and tap.has_read_all else []
        if (event := jobs.of_background(store, call, reader, is_fetch)) is None:
            return []
        if event is not call:
            if event.revision != jobs.RUNNING:
                self.ended_jobs.add(event.event_id)
        elif is_last and attempt.hold_micros:
            event.hold_micros = _hold_of(attempt)
        if reader.usage:
            self._made_up.note_paid(event)
        elif event is call and is_last and not (status == "success" and attempt.info.may_cost):
            self._made_up.bound(event, attempt.info.caller)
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


def _hold_of(attempt: Attempt) -> int | None:
    return (attempt.hold_micros and attempt.hold_micros(attempt)) or None


def _fetch_of(attempt: Attempt) -> Fetch:
    path, _, query = attempt.info.rest.partition("?")
    kept = urlencode([pair for pair in parse_qsl(query) if pair[0] not in AUTH_PARAMETERS])
    rest = f"{path}/{quote(attempt.made_id, safe='')}" + (f"?{kept}" if kept else "")
    return Fetch(attempt.target.upstream.name, rest, dict(attempt.info.follow_up or {}))


def _if_interrupted(attempt: Attempt) -> UsageEvent:
    """The event that stands for an attempt if the proxy is killed now."""
    reader = attempt.tap.reader if attempt.tap else Reader(attempt.info.fields)
    event = _event(attempt, reader, "canceled")
    event.hold_micros = _hold_of(attempt)
    if attempt.made_id and jobs.runs_on(reader):
        name = name_of(attempt.info.route.makes, attempt.target.provider, attempt.made_id)
        return jobs.as_begun(name, event)
    if reader.usage:
        reader.usage.add_to(event)
        event.usage_quality = None if reader.is_final else "partial"
    return event


def event_before(info: RequestInfo, target: Target, at_ms: int) -> UsageEvent:
    """What is known of a call's event before it goes out."""
    event = _event(Attempt(info, target, "", 1, at_ms), Reader(info.fields), "success")
    event.event_time = at_ms
    event.subscription = event.subscription or info.is_on_plan or None
    return event


def _event(attempt: Attempt, reader: Reader, status: str, error_code: str = "") -> UsageEvent:
    info, upstream, tap = attempt.info, attempt.target.upstream, attempt.tap
    caller, asked = info.caller, reader.request
    first_at = tap and (tap.first_output_at or tap.first_byte_at)
    is_on_plan = upstream.subscription or bool(caller.plan and caller.plan.is_plan)
    is_codex = is_on_plan or upstream.base_url.startswith("https://chatgpt.com/")
    context = asked.price_context + context_in_url(upstream.base_url + info.address.endpoint)
    return UsageEvent(
        event_id=f"{attempt.request_id}-{attempt.number}",
        revision=attempt.revision,
        request_id=attempt.request_id,
        event_time=now_ms(),
        occurred_at=info.admitted_ms or attempt.started_ms,
        org_id=caller.key.org_id,
        account_id=caller.account_id,
        seat_id=caller.key.seat_id,
        virtual_key_id=caller.key.id,
        binding_id=caller.key.binding_id,
        credential_id=upstream.name,
        virtual_key_hash=caller.digest,
        real_key_hash=attempt.target.key.digest if attempt.target.key else caller.own_digest,
        provider_code=attempt.target.provider,
        protocol_type=upstream.protocol,
        model=reader.model or asked.model,
        requested_model=asked.model,
        service_tier=(billed_tier(asked.tier, reader.tier) if is_codex else reader.tier) or None,
        price_context=dict(context) or None,
        request_path=info.address.endpoint,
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

"""The events of work that runs on after its call: background responses and batches.

It belongs to whoever began it, whoever fetches the result. So a later call reports a copy of the
event that began the job. The ids come from the provider's, and a second fetch adds nothing.
"""

import re
from hashlib import sha256

from msgspec.structs import replace

from meterbook.core.events.event import UsageEvent
from meterbook.protocols.reader import Job, Reader, Result
from meterbook.proxy.job_store import JobStore

# A job's event has the stage that it has reached as its revision.
_RUNNING, _ENDED, _METERED = 0, 1, 2
_BATCH_TIER = "batch"


def of_background(
    store: JobStore, call: UsageEvent, reader: Reader, is_fetch: bool
) -> UsageEvent | None:
    """The event that the call reports, before its usage is added. None if there is none."""
    job = reader.job
    if not (job and job.id):
        return None if is_fetch else call
    event_id = _id_of("background", call, job.id)
    if is_fetch:
        begun = store.get(event_id)
        if not (job.ending and (begun or job.is_background)):
            return None
        event = replace(begun or call, ttft_ms=None, latency_ms=None, error_code=call.error_code)
        event.model = call.model or event.model
        event.service_tier = call.service_tier or event.service_tier
    elif job.is_background or (reader.request.is_background and not job.ending):
        store.put(event_id, event := call)
    else:
        return call
    event.event_id, event.revision, event.generate = event_id, _RUNNING, False
    if job.ending:
        event.revision = _METERED if reader.usage and reader.usage.has_tokens else _ENDED
        event.request_status = job.ending
    return event


def of_batch(store: JobStore, call: UsageEvent, batch: Job, is_fetch: bool) -> list[UsageEvent]:
    """A batch is one unmeasured request until its results have been fetched."""
    event_id = _id_of("batch", call, batch.id)
    if not (begun := store.get(event_id)):
        if is_fetch:
            return []
        begun = replace(call, event_id=event_id, revision=_RUNNING, request_status="success")
        store.put(event_id, begun)
    for place, file_id in enumerate(batch.files):
        if not store.get(name := _id_of("file", call, file_id)):
            store.put(name, replace(begun, is_superseded=place == 0))
    if batch.ending and not batch.files:
        return [replace(begun, revision=_ENDED, request_status=batch.ending)]
    return [] if is_fetch else [begun]


class ResultsFile:
    """One fetch of a batch's results. A batch that we did not see begin is the fetcher's."""

    def __init__(self, store: JobStore, call: UsageEvent, reader: Reader) -> None:
        found = re.search(reader.file_in_path, call.request_path or "", re.IGNORECASE)
        self._file_id, self._path = found[1] if found else "", reader.results_path
        self._begun = store.get(_id_of("file", call, self._file_id)) or call

    def events_of(self, result: Result) -> list[UsageEvent]:
        event_id = _id_of("result", self._begun, f"{self._file_id}/{result.name}")
        event = replace(
            self._begun,
            event_id=event_id,
            request_id=event_id,
            revision=0,
            request_status=result.status,
            http_status_code=result.http_status,
            error_code=result.reader.error_code or None,
            model=result.reader.model or None,
            response_id=result.reader.response_id or None,
            service_tier=_BATCH_TIER,
            request_path=self._path,
            ttft_ms=None,
            latency_ms=None,
            quota_headers=None,
            is_superseded=None,
        )
        events = result.reader.usage.events(event) if result.reader.usage else [event]
        for each in events:
            each.service_tier = _BATCH_TIER
        return events

    def once_read(self) -> list[UsageEvent]:
        """The results now stand in the place of the batch's own event."""
        return [replace(self._begun, revision=_METERED)] if self._begun.is_superseded else []


def may_repeat(event: UsageEvent) -> bool:
    """Whether an earlier fetch may have reported the same event."""
    return event.event_id.startswith(("background-", "result-"))


def _id_of(kind: str, call: UsageEvent, providers_id: str) -> str:
    """This recipe is frozen. With another, a result that is fetched again would count again."""
    named = f"{call.provider_code}/{providers_id}"
    return f"{kind}-{sha256(named.encode(errors='replace')).hexdigest()[:32]}"

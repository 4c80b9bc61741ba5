"""The events of work that runs on after its call: background responses and batches.

It belongs to whoever began it, whoever fetches the result. So a later call reports a copy of the
event that began the job. The ids come from the provider's, and a second fetch adds nothing.
"""

from msgspec.structs import replace

from meterbook.core.events.event import UsageEvent
from meterbook.protocols.reader import Job, Reader, Result
from meterbook.proxy.objects.store import ObjectStore, ProviderObject, name_of, owner_name

# A job's event has the stage that it has reached as its revision.
RUNNING, _ENDED, _METERED = 0, 1, 2
_BATCH_TIER = "batch"


def runs_on(reader: Reader) -> bool:
    """Whether the call has begun a batch or a background response."""
    if job := reader.job:
        return bool(job.id) and (
            job.is_background or (reader.request.is_background and not job.ending)
        )
    return bool(reader.batches)


def as_begun(name: str, call: UsageEvent) -> UsageEvent:
    return replace(call, event_id=name, revision=RUNNING, generate=False)


def of_background(
    store: ObjectStore, call: UsageEvent, reader: Reader, is_fetch: bool
) -> UsageEvent | None:
    """The event that the call reports, before its usage is added. None if there is none."""
    if not (job := reader.job) or not job.id or not (is_fetch or runs_on(reader)):
        return None if is_fetch else call
    name = _id_of("response", call, job.id)
    begun, event = (made := store.get(name)) and made.begun, as_begun(name, call)
    if is_fetch:
        if not (job.ending and (begun or job.is_background)):
            return None
        event = replace(as_begun(name, begun or call), ttft_ms=None, latency_ms=None)
        event.model, event.error_code = call.model or event.model, call.error_code
        event.service_tier = call.service_tier or event.service_tier
    event.hold_micros = begun.hold_micros if begun else None
    if job.ending:
        event.revision = _METERED if reader.usage and reader.usage.has_tokens else _ENDED
        event.request_status = job.ending
        if event.revision == _METERED or job.ending == "error":
            event.hold_micros = None
    return event


def of_batch(store: ObjectStore, call: UsageEvent, batch: Job, is_fetch: bool) -> list[UsageEvent]:
    """A batch is one unmeasured request until its results have been fetched."""
    fetcher = owner_name(call.account_id or "", call.virtual_key_id or "")
    made = store.get(_id_of("batch", call, batch.id)) or ProviderObject(call.org_id, fetcher)
    for place, file_id in enumerate(batch.files):
        if file_id != batch.id and not store.get(name := _id_of("file", call, file_id)):
            begun = made.begun and replace(made.begun, is_superseded=place == 0)
            store.add(
                name, replace(made, begun=begun, fetch=None, is_output=True, batch_bounds=None)
            )
    if made.begun and batch.ending and not batch.files:
        return [replace(made.begun, revision=_ENDED, request_status=batch.ending, hold_micros=None)]
    return [made.begun] if made.begun and not is_fetch else []


class ResultsFile:
    """One fetch of a batch's results. A batch that we did not see begin is the fetcher's."""

    def __init__(
        self, store: ObjectStore, call: UsageEvent, about: tuple[str, str], path: str
    ) -> None:
        """`about` is a file, or a batch whose results are fetched under its own id."""
        kind, self._file_id = about
        made, self._path = store.get(_id_of(kind, call, self._file_id)), path
        # Anyone can upload a file that looks like results.
        self.is_output = kind == "batch" or bool(made and made.is_output)
        self._begun = replace((made and made.begun) or call, hold_micros=None)
        if kind == "batch" and made and made.begun:
            self._begun.is_superseded = True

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


def is_job(event_id: str) -> bool:
    return event_id.startswith(("background-", "batch-"))


def is_result(event: UsageEvent) -> bool:
    return event.event_id.startswith("result-")


def may_repeat(event: UsageEvent) -> bool:
    """Whether an earlier fetch may have reported the same event."""
    return event.event_id.startswith(("background-", "result-"))


def _id_of(kind: str, call: UsageEvent, providers_id: str) -> str:
    return name_of(kind, call.provider_code or "", providers_id)

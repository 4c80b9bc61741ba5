"""Remembers who began each recent background job. It is theirs, whoever fetches its result."""

from hashlib import sha256

from meterbook.protocols.reader import Job
from meterbook.proxy.attempt import Attempt
from meterbook.proxy.request import RequestInfo

_REMEMBERED_MAX = 10_000


class BackgroundJobs:
    def __init__(self) -> None:
        self._begun_by: dict[str, RequestInfo] = {}

    def event_id_for(self, attempt: Attempt, job: Job) -> str | None:
        """The id that all calls about this job report under. None if it is no background job."""
        if not job.id:
            return None
        info, upstream = attempt.info, attempt.target.upstream
        named = f"{upstream.provider or upstream.name}/{job.id}"
        event_id = f"background-{sha256(named.encode()).hexdigest()[:32]}"
        if info.route.is_repeat:
            return event_id if job.is_background or event_id in self._begun_by else None
        if not (job.is_background or (info.fields.is_background and not job.ending)):
            return None
        self._begun_by[event_id] = info
        if len(self._begun_by) > _REMEMBERED_MAX:
            del self._begun_by[next(iter(self._begun_by))]
        return event_id

    def begun_by(self, event_id: str) -> RequestInfo | None:
        return self._begun_by.get(event_id)

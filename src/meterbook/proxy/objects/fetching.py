"""Fetches the results of the batches and background responses that were begun on the org's key."""

import asyncio
import logging
import time
from collections.abc import Callable
from urllib.parse import quote

from aiohttp import ClientSession
from multidict import CIMultiDict, CIMultiDictProxy

from meterbook.core.times import DAY_MS, MINUTE_MS, SECOND_MS, now_ms
from meterbook.protocols.batches import BatchReader
from meterbook.protocols.request import RequestFields
from meterbook.proxy import upstream
from meterbook.proxy.attempt import Attempt, new_request_id
from meterbook.proxy.callers import Caller
from meterbook.proxy.config import Key
from meterbook.proxy.failover import with_keys
from meterbook.proxy.labelling import Labels
from meterbook.proxy.metering import Meter
from meterbook.proxy.objects.store import ObjectStore, ProviderObject
from meterbook.proxy.request import RequestInfo
from meterbook.proxy.routing import Routing
from meterbook.proxy.tap import Tap
from meterbook.proxy.upstream import failing_if_closed, is_framed

_TICK_SECONDS, _SOONEST_SECONDS = 1, 2
# The wait grows with the work's age, up to these.
_RESPONSE_SECONDS_MAX, _BATCH_SECONDS_MAX, _STALE_SECONDS = 8, 60, 600
_QUESTION_SECONDS = 30
_AT_ONCE_MAX = 32
# Providers keep results for 30 days at most. What was never measured keeps its hold.
_GIVE_UP_MS = 30 * DAY_MS

_log = logging.getLogger(__name__)


class _Gone(Exception):
    """The provider does not have it, or does not have it yet."""


class Fetcher:
    def __init__(
        self,
        session: ClientSession,
        store: ObjectStore,
        meter: Meter,
        routing: Callable[[], Routing],
    ) -> None:
        self._session, self._store, self._meter = session, store, meter
        self._routing = routing
        self._due: dict[str, float] = {}
        self._tasks: dict[str, asyncio.Task[bool]] = {}

    async def run(self, polls: bool, is_written: Callable[[], bool]) -> None:
        """Of a proxy's workers, only one `polls`. `is_written` is whether events reach the WAL."""
        try:
            while True:
                # Work is marked as finished only once its events have had time to reach the WAL.
                ended = list(self._meter.ended_jobs)
                await asyncio.sleep(_TICK_SECONDS)
                for name in ended if is_written() else ():
                    self._store.finish(name)
                    self._meter.ended_jobs.discard(name)
                if polls:
                    self._poll()
        finally:
            for task in self._tasks.values():
                task.cancel()

    async def has_ended(self, name: str) -> bool:
        """Fetch it now, if its result is still to be fetched."""
        made = self._store.unfinished(name).get(name)
        if made is None or name in self._meter.ended_jobs:
            return True
        return await asyncio.shield(self._start(name, made))

    def _poll(self) -> None:
        unfinished, now = self._store.unfinished(), time.monotonic()
        self._due = {name: self._due.get(name, now + _SOONEST_SECONDS) for name in unfinished}
        for name in sorted(self._due, key=self._due.__getitem__):
            if self._due[name] > now or len(self._tasks) >= _AT_ONCE_MAX:
                break
            if name not in self._meter.ended_jobs:
                self._start(name, unfinished[name])

    def _start(self, name: str, made: ProviderObject) -> asyncio.Task[bool]:
        if name not in self._tasks:
            self._tasks[name] = asyncio.create_task(self._fetch(name, made))
            self._tasks[name].add_done_callback(lambda _: self._tasks.pop(name))
        return self._tasks[name]

    async def _fetch(self, name: str, made: ProviderObject) -> bool:
        assert made.begun
        age_ms = now_ms() - int(made.begun.event_time)
        longest = _BATCH_SECONDS_MAX if name.startswith("batch-") else _RESPONSE_SECONDS_MAX
        wait_seconds = min(max(_SOONEST_SECONDS, age_ms / SECOND_MS / 10), longest)
        try:
            if has_ended := age_ms > _GIVE_UP_MS or await self._read(made):
                self._meter.ended_jobs.add(name)
        except _Gone:
            if has_ended := age_ms > MINUTE_MS:
                self._meter.ended_jobs.add(name)
        except (LookupError, *upstream.UPSTREAM_FAILURES) as error:
            _log.warning("a result could not be fetched", extra={"cause": type(error).__name__})
            has_ended = False
            wait_seconds = wait_seconds if age_ms < DAY_MS else _STALE_SECONDS
        self._due[name] = time.monotonic() + wait_seconds
        return has_ended

    async def _read(self, made: ProviderObject) -> bool:
        assert made.fetch
        path, mark, query = made.fetch.rest.partition("?")
        async with asyncio.timeout(_QUESTION_SECONDS):
            reader = (await self._get(made, made.fetch.rest)).reader
        if not isinstance(reader, BatchReader):
            return bool(reader.job and reader.job.ending)
        if not (reader.batches and (batch := reader.batches[0]).ending):
            return False
        for file_id in batch.files:
            results = reader.results_at(path, quote(file_id, safe=""))
            await self._get(made, results + mark + query)
        return True

    async def _get(self, made: ProviderObject, rest: str) -> Tap:
        """The reply is metered as if its owner had asked for it."""
        assert made.fetch
        assert made.begun
        key = Key(made.begun.virtual_key_id or "", org_id=made.org_id)
        caller = Caller(key, None, made.begun.account_id or "", made.owner, True, True)
        target = self._routing().target_for(caller, made.fetch.upstream)
        address = target.address_of("GET", rest.partition("?")[0])
        if target.provider != made.begun.provider_code or not address.route.is_repeat:
            raise LookupError("the upstream has changed")
        info = RequestInfo(
            caller, address, address.route, Labels(), RequestFields(), rest, "GET", True
        )
        (target,) = with_keys([target], info, made.key_mark)
        attempt = Attempt(info, target, new_request_id(), 1)
        headers = CIMultiDictProxy(CIMultiDict(made.fetch.headers))
        async with await upstream.send(self._session, info, headers, b"", target) as reply:
            if reply.status != 200:
                raise _Gone if reply.status in (404, 410) else LookupError(reply.status)
            attempt.note_head(reply.status, reply.headers)
            kinds = (reply.headers.get(name, "") for name in ("content-type", "content-encoding"))
            tap = attempt.tap = Tap(info.route.reader(), next(kinds), next(kinds))
            with failing_if_closed(reply):
                async for chunk in reply.content.iter_any():
                    for _ in tap.feed(chunk):
                        await self._meter.note_news(attempt)
            tap.finish(is_framed(reply))
        await self._meter.note_news(attempt)
        self._meter.record(attempt, *attempt.ending())
        return tap

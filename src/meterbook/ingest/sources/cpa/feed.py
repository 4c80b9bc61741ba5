"""Fetches CLIProxyAPI's records for as long as it runs, and says how the connection is."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import chain, repeat
from typing import Literal

from msgspec.structs import replace

from meterbook.core.times import now_ms, to_datetime
from meterbook.ingest.collector.senders import Link, Outage
from meterbook.ingest.sources.cpa import management
from meterbook.ingest.sources.cpa.management import (
    Denied,
    KeyRefused,
    Management,
    Resp,
    Unreachable,
)

RETRY_SECONDS = (0.2, 1, 2, 5, 10)
RESP_AGAIN_SECONDS = 30.0
_POLL_SECONDS = 0.5
_POP_SIZE = 200
_GAPS_KEPT = 20
_STATISTICS_OFF = "usage-statistics-enabled is off in CLIProxyAPI, so it publishes nothing"
_REFUSED = "the management key was refused; correct cpa_key, and restart"

_log = logging.getLogger(__name__)


class Feed:
    """Fetches records and hands them to `keep`.

    That must not return until they are durable, because they cannot be fetched again.
    """

    def __init__(
        self,
        cpa: Management,
        keep: Callable[[list[bytes]], None],
        stopping: threading.Event,
        before: Link | None,
    ) -> None:
        self._cpa, self._keep, self._stopping = cpa, keep, stopping
        self._link = replace(before or Link("none", to_datetime(now_ms())), transport="none")
        self._link.problem = self._link.warning = None
        self._changing = threading.Lock()
        self._failures = 0

    def link(self) -> Link:
        with self._changing:
            self._link.checked_at = to_datetime(now_ms())
            return replace(self._link)

    def count_unreadable(self) -> None:
        with self._changing:
            self._link.unreadable_records += 1

    def run(self) -> None:
        while not self._stopping.is_set():
            try:
                self._fetch()
            except KeyRefused:
                self._note_down(_REFUSED)
                return
            except Denied as error:
                self._note_down(str(error))
                self._stopping.wait(error.seconds)
            except Unreachable as error:
                self._note_down(str(error))
                self._stopping.wait(RETRY_SECONDS[min(self._failures, len(RETRY_SECONDS) - 1)])
                self._failures += 1

    def _fetch(self) -> None:
        try:
            subscription = self._subscribe()
        except Unreachable:
            self._poll()
            return
        with closing(subscription):
            self._note_up("resp")
            # This runs while we listen, because a subscriber that falls 256 records behind is
            # dropped.
            has_ended = threading.Event()
            helper = self._beside(lambda: self._drain(has_ended))
            try:
                self._listen(subscription)
            finally:
                has_ended.set()
                helper.join()

    def _subscribe(self) -> Resp:
        connection = self._cpa.resp()
        try:
            connection.ask("SUBSCRIBE", "usage")
        except Unreachable:
            connection.close()
            raise
        return connection

    def _listen(self, subscription: Resp) -> None:
        heard_at, has_pinged = time.monotonic(), False
        while not self._stopping.is_set():
            if subscription.wait(_POLL_SECONDS):
                self._take_messages(subscription)
                self._note_up("resp")
                heard_at, has_pinged = time.monotonic(), False
            elif time.monotonic() - heard_at > management.QUIET_SECONDS * (1 + has_pinged):
                if has_pinged:
                    raise Unreachable("it stopped answering")
                subscription.send("PING")
                has_pinged = True
        # Records that it published before it noticed that we had left are in no queue.
        with suppress(Unreachable):
            subscription.send("UNSUBSCRIBE")
            while subscription.wait(_POLL_SECONDS):
                self._take_messages(subscription)

    def _take_messages(self, subscription: Resp) -> None:
        records: list[bytes] = []
        try:
            while subscription.has_more() and len(records) < _POP_SIZE:
                match subscription.read():
                    case [b"message", _, bytes(record)]:
                        records.append(record)
        finally:
            self._keep(records)
        if any(record.startswith(b'{"refresh"') for record in records):
            self._beside(self._check_statistics)

    def _drain(self, has_ended: threading.Event) -> None:
        """Fetch the records that were queued while nobody was subscribed, before they expire."""
        for seconds in chain(RETRY_SECONDS, repeat(RETRY_SECONDS[-1])):
            try:
                self._pop_all()
                break
            except Unreachable as error:
                _log.warning("the backlog could not be fetched", extra={"cause": str(error)})
            if has_ended.wait(seconds):
                return
        self._check_statistics()

    def _pop_all(self) -> None:
        with closing(self._cpa.resp()) as connection:
            while not self._stopping.is_set():
                records = connection.ask("LPOP", "usage", str(_POP_SIZE))
                if not (records and isinstance(records, list)):
                    break
                self._keep([record for record in records if isinstance(record, bytes)])

    def _poll(self) -> None:
        """Poll the HTTP queue until it is time to try subscribing again."""
        until, has_checked = time.monotonic() + RESP_AGAIN_SECONDS, False
        while time.monotonic() < until and not self._stopping.is_set():
            self._keep(records := self._cpa.pop_by_http(_POP_SIZE))
            self._note_up("http")
            if not has_checked:
                self._check_statistics()
                has_checked = True
            if len(records) < _POP_SIZE:
                self._stopping.wait(_POLL_SECONDS)

    def _check_statistics(self) -> None:
        with suppress(Unreachable):
            warning = None if self._cpa.has_statistics_on() else _STATISTICS_OFF
            if warning and not self._link.warning:
                _log.warning(warning)
            self._link.warning = warning

    def _beside(self, work: Callable[[], None]) -> threading.Thread:
        def run() -> None:
            try:
                work()
            except (Denied, KeyRefused) as error:
                _log.warning(
                    "a second connection was refused", extra={"cause": str(error) or _REFUSED}
                )

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        return thread

    def _note_up(self, transport: Literal["resp", "http"]) -> None:
        link, now = self._link, to_datetime(now_ms())
        if link.transport != transport:
            _log.info("connected to CLIProxyAPI", extra={"transport": transport})
        with self._changing:
            if link.transport == "none" and link.connected_at:
                gaps = [*link.possible_gaps, Outage(link.connected_at, now)]
                link.possible_gaps = gaps[-_GAPS_KEPT:]
            link.transport, link.connected_at, link.problem = transport, now, None
        self._failures = 0

    def _note_down(self, problem: str) -> None:
        if problem != self._link.problem:
            _log.error("not connected to CLIProxyAPI", extra={"cause": problem})
        with self._changing:
            self._link.transport, self._link.problem = "none", problem

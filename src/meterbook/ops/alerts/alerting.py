"""Looks for alerts and delivers them. Each channel has a thread, so none holds up another."""

import logging
import threading
from collections.abc import Callable
from functools import partial

import msgspec
from sqlalchemy import ColumnElement, func, select, update

from meterbook.core.text import describe
from meterbook.core.times import MINUTE_MS, SECOND_MS, Clock
from meterbook.ops.alerts.channels import channels_of
from meterbook.ops.alerts.history import store_findings
from meterbook.ops.alerts.sending import Alert, send_alert
from meterbook.ops.alerts.thresholds import Thresholds
from meterbook.ops.alerts.watching import findings_for
from meterbook.ops.pipeline.worker import Worker
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.schema import alerts, channels, deliveries

_THRESHOLDS_EVERY_MS = 500
_WATCH_EVERY_MS = 30 * SECOND_MS
# After these, a delivery is tried every hour until it gets through.
_RETRY_SECONDS = (2, 5, 15, 60, 300, 900, 3_600)
# A node that takes a delivery has this long before another may.
_TAKEN_MS = 30 * SECOND_MS

_log = logging.getLogger(__name__)
_stored = deliveries.c


class Alerting(Worker):
    def __init__(self, db: Database, clock: Clock) -> None:
        super().__init__(db, clock)
        self._thresholds = Thresholds(db)
        self.senders: dict[tuple[str, str], threading.Thread] = {}

    def step(self) -> bool:
        if self._is_due("thresholds", _THRESHOLDS_EVERY_MS):
            self._safely(lambda: self._thresholds.check(self._clock()))
            self._safely(self._start_senders)
        if self._is_due("watch", _WATCH_EVERY_MS):
            with self._db.read() as tx:
                org_ids = tx.values(select(channels.c.org_id).distinct())
            for org_id in org_ids:
                self._safely(partial(self._watch, org_id))
        return False

    def _watch(self, org_id: str) -> None:
        store_findings(
            self._db, org_id, findings_for(self._db, org_id, self._clock()), self._clock()
        )

    def _safely(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            if self._is_due("complaint", MINUTE_MS):
                _log.error("alerts could not be handled", extra={"cause": describe(error)})

    def _start_senders(self) -> None:
        with self._db.read() as tx:
            due = tx.rows(select(_stored.org_id, _stored.channel_id).where(*self._due()).distinct())
        self.senders = {name: thread for name, thread in self.senders.items() if thread.is_alive()}
        for name in set(map(tuple, due)) - self.senders.keys():
            work = partial(self._safely, partial(self._deliver_all, *name))
            self.senders[name] = threading.Thread(target=work, daemon=True)
            self.senders[name].start()

    def _due(self) -> list[ColumnElement[bool]]:
        return [_stored.state == "waiting", _stored.next_ms <= self._clock()]

    def _deliver_all(self, org_id: str, channel_id: str) -> None:
        own = (_stored.org_id == org_id, _stored.channel_id == channel_id)
        while True:
            with self._db.write(background=True) as tx:
                first = (
                    select(func.min(_stored.alert_no)).where(*own, *self._due()).scalar_subquery()
                )
                taking = update(deliveries).where(*own, *self._due(), _stored.alert_no == first)
                taking = taking.values(next_ms=self._clock() + _TAKEN_MS, tries=_stored.tries + 1)
                if not (taken := tx.rows(taking.returning(_stored.alert_no, _stored.tries))):
                    return
                number, tries = taken[0]
                row = tx.row(select(alerts).where(alerts.c.alert_no == number))
                channel = channels_of(tx, org_id)[channel_id]
                currency = read_installation(tx).currency
            alert = Alert(
                row.alert_id, row.type, msgspec.json.decode(row.data_json), row.created_ms
            )
            problem = send_alert(channel, alert, currency, self._clock())
            wait_ms = _RETRY_SECONDS[min(tries, len(_RETRY_SECONDS)) - 1] * SECOND_MS
            outcome = {
                "problem": problem,
                "tried_ms": self._clock(),
                "next_ms": self._clock() + wait_ms,
            }
            with self._db.write(background=True) as tx:
                done = update(deliveries).where(
                    *own, _stored.alert_no == number, _stored.state == "waiting"
                )
                tx.execute(done.values(**outcome, state="waiting" if problem else "delivered"))

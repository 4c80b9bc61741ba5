"""One of the pipeline's processes, whose long Python loops must never hold up an answer."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from contextlib import closing, suppress

from meterbook.core.errors import Unavailable
from meterbook.core.system.json_logging import configure_logging
from meterbook.core.times import now_ms
from meterbook.ops.pipeline.worker import OneThread, Worker
from meterbook.server.processes.child import run_child, watch_parent
from meterbook.server.processes.supervisor import WorkerOrders
from meterbook.storage.database import Database, database_of

# Other nodes and imports store events without waking us.
_POLL_SECONDS = 0.1
# A lower priority lets calls and answers go first on a busy machine.
_NICENESS = 10
_RETRY_SECONDS = 1.0
_LAST_WORK_SECONDS = 1.0

_log = logging.getLogger("meterbook.pipeline")


def main(orders: WorkerOrders) -> None:
    settings = orders.settings
    configure_logging(settings.log_level)
    stopping, woken = threading.Event(), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    watch_parent(stopping, woken)
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    with closing(database_of(settings)) as db:
        worker, *beside = _workers(orders, db)
        # A page makes many short-lived objects and no cycles; frequent collections only slow it.
        gc.freeze()
        gc.set_threshold(100_000)
        # SQLite's driver gives up the GIL at every statement, and must soon have it back.
        sys.setswitchinterval(0.001)
        for each in beside:
            threading.Thread(
                target=_work, args=(each, stopping, threading.Event()), daemon=True
            ).start()
        _work(worker, stopping, woken)
        # So that a report made after a stop shows the last calls too.
        deadline = time.monotonic() + _LAST_WORK_SECONDS
        with suppress(Unavailable):
            while worker.step() and time.monotonic() < deadline:
                pass


def _work(worker: Worker, stopping: threading.Event, woken: threading.Event) -> None:
    while not stopping.is_set():
        woken.clear()
        try:
            if not worker.step():
                woken.wait(_POLL_SECONDS)
            stopping.wait(worker.rest_seconds)
        except Unavailable as error:
            _log.error("the pipeline is waiting for storage", extra={"cause": str(error)})
            stopping.wait(_RETRY_SECONDS)


def _workers(orders: WorkerOrders, db: Database) -> list[Worker]:
    """The first has the main thread. Each of the others mostly waits, for the clock or a network.

    A process loads only what its own work needs, to save memory.
    """
    settings = orders.settings
    if orders.work == "backups":
        from meterbook.ops.backups.schedule import BackingUp

        return [BackingUp(db, now_ms, settings)]
    if orders.work == "prices":
        from meterbook.ops.pipeline.refreshing import Refreshing

        return [Refreshing(db, now_ms, settings.catalogue_url)]
    from meterbook.ops.pipeline.projecting import Projecting

    projecting = Projecting(db, now_ms, (orders.place, settings.projectors))
    if orders.place:
        return [projecting]
    from meterbook.ops.alerts.alerting import Alerting
    from meterbook.ops.pipeline.clickhouse import Loading
    from meterbook.ops.pipeline.filing import Filing
    from meterbook.ops.pipeline.folding import Folding

    beside = [Filing(db, now_ms, settings), Alerting(db, now_ms)]
    if db.clickhouse:
        return [projecting, Loading(db, now_ms), *beside]
    return [OneThread(projecting, Folding(db, now_ms)), *beside]


if __name__ == "__main__":
    run_child(main, WorkerOrders)

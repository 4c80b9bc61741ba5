"""The pipeline's own process, so that its long Python loops never hold up an answer.

Its standard input brings the settings, then a byte whenever events are stored. When that input
ends, the parent has stopped or died, and so does this.
"""

import gc
import logging
import os
import signal
import sys
import threading
from contextlib import closing

import msgspec

from meterbook.billing.catalogue import load_catalogue
from meterbook.db.database import Database
from meterbook.errors import Unavailable
from meterbook.logs import configure_logging
from meterbook.pipeline import Pipeline
from meterbook.settings import Settings
from meterbook.times import now_ms

# Other nodes and imports store events without waking us.
_POLL_SECONDS = 0.1
_RETRY_SECONDS = 1.0

_log = logging.getLogger("meterbook.pipeline")


def main() -> None:
    woken, stopping = threading.Event(), threading.Event()
    # A terminal sends its interrupt to the whole group. The parent decides when we stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    settings = msgspec.json.decode(sys.stdin.buffer.readline(), type=Settings)
    configure_logging(settings.log_level)

    def listen() -> None:
        while os.read(sys.stdin.fileno(), 4096):
            woken.set()
        stopping.set()
        woken.set()

    threading.Thread(target=listen, daemon=True).start()
    load_catalogue()
    # A page makes many short-lived objects and no cycles; frequent collections only slow it.
    gc.freeze()
    gc.set_threshold(100_000)
    with closing(Database(settings.database_url)) as db:
        pipeline = Pipeline(db, now_ms)
        while not stopping.is_set():
            woken.clear()
            try:
                if not pipeline.step():
                    woken.wait(_POLL_SECONDS)
            except Unavailable as error:
                _log.error("the pipeline is waiting for storage", extra={"cause": str(error)})
                stopping.wait(_RETRY_SECONDS)


if __name__ == "__main__":
    try:
        main()
    except Exception:
        _log.exception("the pipeline failed")
        sys.exit(1)

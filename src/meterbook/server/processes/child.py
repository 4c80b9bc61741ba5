"""The child's end of a supervised process.

Standard input brings one line of JSON, then a byte whenever there is news. When it ends, the
parent has stopped or died, and so must the child. Standard output takes a byte twice a second,
to show that the child has not frozen.
"""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

from meterbook.core.errors import MeterbookError

Orders = TypeVar("Orders")

_BEAT_SECONDS = 0.5
_LAST_SECONDS = 12


def run_child(main: Callable[[Orders], None], orders_type: type[Orders]) -> None:
    # A terminal sends its interrupt to the whole group. The parent decides when we stop.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        main(msgspec.json.decode(sys.stdin.buffer.readline(), type=orders_type))
    except Exception as error:
        is_plain = isinstance(error, MeterbookError)
        logging.getLogger("meterbook").error(
            str(error) if is_plain else "failed", exc_info=not is_plain
        )
        sys.exit(1)


def watch_parent(stopping: threading.Event, woken: threading.Event) -> None:
    def listen() -> None:
        while os.read(sys.stdin.fileno(), 4096):
            woken.set()
        stopping.set()
        woken.set()
        # Work that is cut off rolls back, so a long backup need not keep an orphan alive.
        time.sleep(_LAST_SECONDS)
        os._exit(1)

    def beat() -> None:
        with suppress(OSError):
            while os.write(sys.stdout.fileno(), b"."):
                time.sleep(_BEAT_SECONDS)

    for work in (listen, beat):
        threading.Thread(target=work, daemon=True).start()

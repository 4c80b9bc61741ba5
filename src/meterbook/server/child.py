"""The child's end of a supervised process.

Standard input brings one line of JSON, then a byte whenever there is news. When it ends, the
parent has stopped or died, and so must the child.
"""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import TypeVar

import msgspec

from meterbook.errors import MeterbookError

Orders = TypeVar("Orders")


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

    threading.Thread(target=listen, daemon=True).start()

"""Tells the operator what an upgrade is doing, so that a long one is not taken for a hang.

The lines are logged as warnings. A command prints those on stderr as plain text, and a server
writes them to its log, even at a terminal, where it leaves out lower levels.
"""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

REMINDER_SECONDS = 10.0

_log = logging.getLogger(__name__)


@dataclass
class _Step:
    name: str = ""
    done: float | None = None


_current: ContextVar[_Step | None] = ContextVar("upgrade_step", default=None)


def report_step(name: str, done: float | None = None) -> None:
    """Say what the upgrade is doing, and optionally how much of that is done, from 0 to 1.

    A new name is shown at once. The same name only updates the next reminder, so a loop may call
    this for every page. Outside `showing_progress`, as when new books are made, nothing is shown.
    """
    if step := _current.get():
        is_new = name != step.name
        step.name, step.done = name, done
        if is_new:
            _log.warning("%s.", name)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show each step that the block reports, and repeat the current one at regular intervals."""
    step, ended, began = _Step(), threading.Event(), time.monotonic()

    def remind() -> None:
        while not ended.wait(REMINDER_SECONDS):
            if step.name:
                share = "" if step.done is None else f"{step.done:.0%} done, "
                _log.warning("%s: %s%.0f s so far.", step.name, share, time.monotonic() - began)

    # A thread is needed because one statement, such as building an index, can take minutes.
    reminders = threading.Thread(target=remind, daemon=True)
    token = _current.set(step)
    reminders.start()
    try:
        yield
    finally:
        ended.set()
        reminders.join()
        _current.reset(token)

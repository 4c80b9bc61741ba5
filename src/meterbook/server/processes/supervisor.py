"""Starts a child process, wakes it, restarts it if it dies or freezes, and stops it."""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import msgspec

from meterbook.core.system.settings import Settings
from meterbook.core.times import now_ms

_CHECK_SECONDS = 0.2
_SILENT_CHECKS_MAX = 30
# A child is silent while it loads, which on a busy machine can take many seconds.
_CHECKS_TO_START = 120
_RESTART_SECONDS = 1.0
_STOP_SECONDS = 20

_log = logging.getLogger(__name__)


class WorkerOrders(msgspec.Struct):
    work: str
    settings: Settings
    # Among the projectors, which divide the orgs.
    place: int = 0


class Supervisor:
    def __init__(
        self, name: str, module: str, orders: msgspec.Struct, fds: Sequence[int] = ()
    ) -> None:
        self._fds = fds
        self._name, self._module, self._orders = name, module, orders
        self._woken = threading.Event()
        self._stopping = threading.Event()
        self._may_end = False
        self._thread = threading.Thread(target=self._supervise, daemon=True)
        self.started_ms = now_ms()

    def __enter__(self) -> Self:
        self._start()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.ask_to_stop()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def ask_to_stop(self) -> None:
        self._stopping.set()
        self._woken.set()
        self._thread.join(_STOP_SECONDS)
        self._close_input()

    def let_end(self) -> None:
        """Wake the child, and do not start it again. It is still killed if it freezes."""
        self._may_end = True
        self.wake()

    def wake(self) -> None:
        """Tell the child that there is work. It is only a hint, as the child also polls."""
        self._woken.set()

    def is_running(self) -> bool:
        return self._process.poll() is None

    def _start(self) -> None:
        # -P keeps the working folder off the path, where a stray file could shadow a module.
        command = [sys.executable, "-P", "-m", f"meterbook.server.processes.{self._module}"]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, pass_fds=self._fds
        )
        self._silent_checks = -_CHECKS_TO_START
        threading.Thread(target=self._listen, args=[self._process], daemon=True).start()
        self._send(msgspec.json.encode(self._orders) + b"\n")
        _log.info("started", extra={"child": self._name, "pid": self._process.pid})

    def _listen(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout is not None
        with process.stdout as beats:
            while beats.read(4096):
                self._silent_checks = 0

    def _supervise(self) -> None:
        next_check = time.monotonic()
        while not self._stopping.is_set():
            if self._woken.wait(_CHECK_SECONDS):
                self._woken.clear()
                self._send(b".")
            # We count checks and not seconds, so that a child is not killed after the machine has
            # slept.
            if time.monotonic() >= next_check:
                next_check = time.monotonic() + _CHECK_SECONDS
                self._silent_checks += 1
                if self._silent_checks > _SILENT_CHECKS_MAX:
                    self._process.kill()
            if not self.is_running() and not self._stopping.wait(_RESTART_SECONDS):
                if self._may_end:
                    return
                _log.error("died", extra={"child": self._name, "code": self._process.returncode})
                self._close_input()
                self._start()

    def _send(self, message: bytes) -> None:
        assert self._process.stdin is not None
        with suppress(OSError):  # it has died, which the next check will find
            self._process.stdin.write(message)

    def _close_input(self) -> None:
        assert self._process.stdin is not None
        self._process.stdin.close()

"""Runs one command, and measures its time and its memory."""

import resource
import subprocess
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from bench.node import peak_mib


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float
    printed: bytes


def timed(command: list[str], env: dict[str, str], given: bytes = b"") -> Run:
    def watch() -> None:
        # The kernel's own figure at exit would include this process's memory.
        while process.returncode is None:
            with suppress(OSError, TypeError):  # it has just ended
                peaks.append(peak_mib(process.pid))
            time.sleep(0.02)

    peaks, used, started = [0.0], _cpu_of_children(), time.perf_counter()
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen(command, env=env, **pipes)
    threading.Thread(target=watch).start()
    printed, complaint = process.communicate(given)
    seconds = time.perf_counter() - started
    if process.returncode:
        raise SystemExit(complaint.decode())
    return Run(seconds, _cpu_of_children() - used, max(peaks), printed)


def _cpu_of_children() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

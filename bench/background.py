"""Work at a steady rate, beside what is being measured."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from math import ceil


@contextmanager
def every(seconds: float, work: Callable):
    """Gives the list of its results. Work that falls behind is made up for, without a pause."""
    results, stopping = [], threading.Event()

    def repeat() -> None:
        started = time.perf_counter()
        while not stopping.wait(started + len(results) * seconds - time.perf_counter()):
            results.append(work())

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield results
        finally:
            stopping.set()
        running.result()


def timed_ms(work: Callable, *arguments) -> float:
    started = time.perf_counter()
    work(*arguments)
    return (time.perf_counter() - started) * 1_000


def percentile(values: list[float], percent: int) -> float:
    return sorted(values)[ceil(len(values) * percent / 100) - 1]

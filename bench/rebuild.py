"""How long ingest requests take while every rollup is rebuilt."""

import argparse
import random
import subprocess
import time

from bench import traffic
from bench.ingest import load
from bench.node import post_batch, running_server
from tests.processes import COMMAND, environment

BATCH_SIZE = 100
BATCHES_PER_SECOND = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--postgresql", action="store_true")
    options = parser.parse_args()

    rng, waits_ms = random.Random(2), []
    with running_server(options.postgresql) as server:
        load(server, options.events)
        started = time.perf_counter()
        with subprocess.Popen([*COMMAND, "rebuild"], env=environment(server.settings)) as rebuild:
            while rebuild.poll() is None:
                now_ms = time.time_ns() // 10**6
                body = traffic.body(traffic.event(rng, now_ms) for _ in range(BATCH_SIZE))
                sent = time.perf_counter()
                post_batch(server, body)
                waits_ms.append((time.perf_counter() - sent) * 1_000)
                time.sleep(1 / BATCHES_PER_SECOND)
        seconds = time.perf_counter() - started
        server.catch_up()
        expected = options.events + BATCH_SIZE * len(waits_ms)
        if rebuild.returncode or server.diagnostics()["quality"]["requests"] != expected:
            raise SystemExit("the rebuild failed, or the books are wrong")
    waits_ms.sort()
    print(f"rebuild: {seconds:.0f} s, {options.events / seconds:,.0f} events/s")
    print(
        f"{len(waits_ms):,} ingest requests: median {waits_ms[len(waits_ms) // 2]:.0f} ms,",
        f"p99 {waits_ms[len(waits_ms) * 99 // 100]:.0f} ms, longest {waits_ms[-1]:.0f} ms",
    )


if __name__ == "__main__":
    main()

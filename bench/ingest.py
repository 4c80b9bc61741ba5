"""Events a second, from the first HTTP request to caught-up rollups."""

import argparse
import time
from itertools import islice

from bench import traffic
from bench.node import post_batch, running_server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=200_000)
    parser.add_argument("--batch", type=int, default=500)
    parser.add_argument("--postgresql", action="store_true")
    options = parser.parse_args()

    with running_server(options.postgresql) as server:
        load(server, options.events, options.batch)


def load(server, count: int, batch_size: int = 500) -> None:
    events = traffic.history(count, time.time_ns() // 10**6)
    bodies = [traffic.body(batch) for batch in iter(lambda: list(islice(events, batch_size)), [])]
    server.post("/v1/prices", prices=traffic.PRICES)
    started = time.perf_counter()
    for body in bodies:
        post_batch(server, body)
    acknowledged = time.perf_counter()
    server.catch_up(seconds=3_600, every=0.5)
    seconds = time.perf_counter() - started
    quality = server.diagnostics()["quality"]
    if (quality["requests"], quality["unpriced"]) != (count, 0):
        raise SystemExit(f"the books are wrong: {quality}")
    print(f"acknowledged: {count / (acknowledged - started):,.0f} events/s")
    print(f"caught up:    {count / seconds:,.0f} events/s ({seconds:.1f} s)", flush=True)


if __name__ == "__main__":
    main()

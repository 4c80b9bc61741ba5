"""Keeper and Meterbook in turn take the same backlog from a stand-in for CLIProxyAPI."""

import json
import random
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

from bench import traffic
from bench.background import timed_ms
from bench.node import bytes_in, cpu_seconds, new_books, now_ms, peak_mib
from tests.ingest.sources.cpa import KEY, StandIn
from tests.support import peers
from tests.support.processes import wait_until

# Its route and ours, for each page.
PAGES = {
    "Overview": ("overview", "overview"),
    "Activity": ("activity", "activity"),
    "Analysis": ("analysis", "analysis?by=model"),
    "Latency": ("analysis/latency", "latency"),
    "Events": ("events", "events"),
}
Figures = dict[tuple[str, str], float]


def records(count: int) -> list[bytes]:
    """The usual traffic, over the last 29 days."""
    rng, end_ms = random.Random(1), now_ms()
    times = range(end_ms - 29 * traffic.DAY_MS, end_ms, 29 * traffic.DAY_MS // count)[:count]
    return [json.dumps(_record(traffic.event(rng, at_ms))).encode() for at_ms in times]


def _record(event: dict) -> dict:
    tokens = {name: event[name] for name in event if name.endswith("_tokens")}
    tokens["cache_read_tokens"] = tokens.pop("cache_read_input_tokens")
    tokens["cache_creation_tokens"] = tokens.pop("cache_creation_input_tokens")
    return {name: event[name] for name in ("request_id", "model", "latency_ms", "ttft_ms")} | {
        "timestamp": datetime.fromtimestamp(event["event_time"] / 1_000, UTC).isoformat(),
        "tokens": tokens | {"cache_read_tokens_present": True},
        "failed": event["request_status"] == "error",
        "provider": event["provider_code"],
        "executor_type": "CodexExecutor",
        "alias": event["requested_model"],
        "endpoint": f"POST {event['request_path']}",
        "service_tier": event["service_tier"],
        "auth_index": event["credential_id"],
        "auth_type": "apikey",
        "api_key": event["virtual_key_id"],
    }


def of_keeper(backlog: list[bytes]) -> Figures:
    with StandIn() as cpa, tempfile.TemporaryDirectory(prefix="meterbook-bench-") as folder:
        # Its analysis leaves out the calls of keys that the gateway does not list.
        cpa.client_keys = sorted({json.loads(record)["api_key"] for record in backlog})
        cpa.publish(*backlog)
        with peers.keeper(Path(folder), cpa.url) as (process, api):

            def ask(page: str):
                return api.get(f"/usage/{PAGES[page][0]}?range=30d").raise_for_status()

            figures = _measure(
                process.pid,
                len(backlog),
                lambda: ask("Overview").json()["usage"]["total_requests"],
                ask,
            )
            models = ask("Analysis").json()["model_composition"]
            assert sum(model["requests"] for model in models) == len(backlog)
            process.terminate()
            process.wait(60)
        return figures | {("Disk for an event", "bytes"): bytes_in(Path(folder)) / len(backlog)}


def of_meterbook(backlog: list[bytes]) -> Figures:
    with StandIn() as cpa, new_books() as books:
        books.close()
        cpa.publish(*backlog)
        books.start_node(METERBOOK_CPA_URL=cpa.url, METERBOOK_CPA_KEY=KEY)
        figures = _measure(
            books.nodes[0].process.pid,
            len(backlog),
            lambda: books.get("/v1/stats/overview")["totals"]["requests"],
            lambda page: books.request(f"/v1/stats/{PAGES[page][1]}"),
        )
        books.close()
        size = bytes_in(Path(books.settings.data))
        return figures | {("Disk for an event", "bytes"): size / len(backlog)}


def _measure(pid: int, count: int, shown: Callable[[], int], ask: Callable) -> Figures:
    def is_idle() -> bool:
        before = cpu_seconds(pid, True)
        time.sleep(2)
        return cpu_seconds(pid, True) - before < 0.2

    started = time.perf_counter()
    wait_until(lambda: shown() == count, seconds=3_600, every=1)
    figures = {
        ("Ingest, until the overview shows it", "events/s"): count / (time.perf_counter() - started)
    }
    wait_until(is_idle, seconds=600)
    for page in PAGES:
        figures[f"{page}, p50", "ms"] = median(timed_ms(ask, page) for _ in range(9))
    return figures | {("Peak memory", "MiB"): peak_mib(pid)}

"""The proxy's /health and /metrics, which any of its workers answers for all."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

from meterbook.proxy.tally import BUCKET_SECONDS
from meterbook.proxy.workers import Health


def health_of(running: Mapping[int, Health], count: int) -> dict[str, object]:
    """It is always sent with 200, because calls are relayed whatever becomes of events."""
    problems: dict[str, str | None] = {}
    figures = Counter[str]()
    for health in running.values():
        problems |= {part: problems.get(part) or found for part, found in health.problems.items()}
        figures.update(health.figures)
    if count > 1:
        is_whole = len(running) == count
        problems["workers"] = None if is_whole else f"{len(running)} of {count} are running"
    return {
        "status": "degraded" if any(problems.values()) else "ok",
        **{part: problem or "ok" for part, problem in problems.items()},
        **figures,
    }


def metrics_of(own: CollectorRegistry, running: Mapping[int, Health], count: int) -> bytes:
    """Each worker's counters begin again when it does, so each has its own series."""

    class ByWorker(Collector):
        def collect(self) -> Iterator[Metric]:
            for metric in own.collect():
                metric.samples = [
                    sample._replace(labels=worker, value=health.figures[sample.name])
                    for sample in metric.samples
                    for worker, health in workers
                ]
                yield metric
            yield from _by_upstream(workers)

    workers = [({"worker": str(no)} if count > 1 else {}, each) for no, each in running.items()]
    return generate_latest(ByWorker())


def _by_upstream(workers: list[tuple[dict[str, str], Health]]) -> tuple[Metric, ...]:
    calls = Metric("proxy_calls", "Attempts at an upstream that have ended", "counter")
    errors = Metric("proxy_errors", "Attempts that failed", "counter")
    refusals = Metric("proxy_refusals", "Calls that the proxy itself refused", "counter")
    latency = Metric("proxy_latency_seconds", "From an attempt's start to its end", "histogram")
    resting = Metric("proxy_keys_resting", "Provider keys that rest after 429 or 401", "gauge")
    for worker, health in workers:
        for name, tally in health.tallies.items():
            labels = worker | {"upstream": name}
            calls.add_sample("proxy_calls_total", labels, sum(tally.counts))
            refusals.add_sample("proxy_refusals_total", labels, tally.refusals)
            for kind, count in tally.errors.items():
                errors.add_sample("proxy_errors_total", labels | {"kind": kind}, count)
            bounds = [*(str(float(each)) for each in BUCKET_SECONDS), "+Inf"]
            for bound, count in zip(bounds, accumulate(tally.counts), strict=True):
                latency.add_sample("proxy_latency_seconds_bucket", labels | {"le": bound}, count)
            latency.add_sample("proxy_latency_seconds_count", labels, sum(tally.counts))
            latency.add_sample("proxy_latency_seconds_sum", labels, tally.seconds)
            resting.add_sample("proxy_keys_resting", labels, health.resting_keys.get(name, 0))
    return calls, errors, refusals, latency, resting

"""The proxy's /health and /metrics, which any of its workers answers for all."""

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.registry import Collector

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
                    sample._replace(labels={"worker": str(no)}, value=health.figures[sample.name])
                    for sample in metric.samples
                    for no, health in running.items()
                ]
                yield metric

    return generate_latest(ByWorker() if count > 1 else own)

"""Counts what became of an outbox's events."""

from prometheus_client import CollectorRegistry, Counter, Gauge


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()

        def counter(name: str, meaning: str) -> Counter:
            return Counter(f"usage_{name}", meaning, registry=self.registry)

        self.generated = counter("events_generated", "Events made from calls")
        self.enqueued = counter("events_enqueued", "Events that the queue took")
        self.dropped = counter("events_dropped", "Events lost to a full queue or a full disk")
        self.uploaded = counter("events_upload_success", "Events that the collector has")
        self.upload_failed = counter("events_upload_failed", "Events in uploads that failed")
        self.dead_letters = counter("events_dead_letter", "Events that the collector rejected")
        self.append_failed = counter("wal_append_failed", "Writes to the WAL that failed")
        self.queue_depth = Gauge(
            "usage_queue_depth", "Events not yet in the WAL", registry=self.registry
        )
        self.backlog = Gauge("usage_wal_backlog_bytes", "Bytes to upload", registry=self.registry)

    def figures(self) -> dict[str, int]:
        samples = (sample for metric in self.registry.collect() for sample in metric.samples)
        return {s.name: int(s.value) for s in samples if not s.name.endswith("_created")}

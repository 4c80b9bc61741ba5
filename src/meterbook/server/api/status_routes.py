"""Health, readiness and metrics. None needs a token, so none says anything about a tenant."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import prometheus_client
from msgspec import Struct
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from sqlalchemy import select
from starlette.requests import Request
from starlette.responses import Response

from meterbook.core.errors import Unavailable
from meterbook.core.times import SECOND_MS
from meterbook.ingest.collector.completeness import check_canary
from meterbook.ops.backups.schedule import backup_place, last_backup_ms
from meterbook.ops.pipeline.projecting import HEARTBEAT_MS
from meterbook.reports.stats.diagnostics import Checkpoint, read_checkpoints
from meterbook.server.api.answers import error_response, json_response
from meterbook.server.api.node import Node
from meterbook.storage.archived import stored_files
from meterbook.storage.event_queue import count_unprojected, oldest_pending
from meterbook.storage.installation import add_to_count
from meterbook.storage.log.head import Head, read_head
from meterbook.storage.schema import projector_tasks

_SILENCE_MS_MAX = 6 * HEARTBEAT_MS

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]


class Health(Struct):
    status: Literal["ok", "degraded", "down"]
    problem: str | None = None
    queue_depth: int | None = None
    projector_lag_ms: int | None = None
    rollup_lag: int | None = None


class Readiness(Struct):
    status: Literal["ok", "down"]
    problem: str | None = None


class _State(NamedTuple):
    queue_depth: int
    dead_letters: int
    lag_ms: int
    task: Any
    checkpoints: list[Checkpoint]
    head: Head
    lost_files: int


def health(node: Node) -> Response:
    """503 if storage or this node's own pipeline is down.

    If the pipeline of another node is down, the status is `degraded`.
    """
    try:
        state = _read_state(node)
        _probe_storage(node)
    except Unavailable:
        return json_response(Health("down", "storage is unavailable"), 503)
    rollup_lag = max(checkpoint.lag for checkpoint in state.checkpoints)
    answer = Health("ok", None, state.queue_depth, state.lag_ms, rollup_lag)
    own = node.workers.values()
    heard_ms = max([state.task.last_scanned_at or 0, *(worker.started_ms for worker in own)])
    if node.clock() - heard_ms > _SILENCE_MS_MAX or not all(worker.is_running() for worker in own):
        answer.status, answer.problem = "down" if own else "degraded", "the pipeline is not running"
    elif state.queue_depth >= node.settings.backlog_max:
        answer.status, answer.problem = "degraded", "the backlog is full, and ingest is refused"
    elif state.lost_files:
        answer.status, answer.problem = "degraded", "an archived file is missing or damaged"
    elif state.head.is_ahead(node.clock()):
        answer.status, answer.problem = "degraded", "the booking time is ahead of the clock"
    elif any(checkpoint.last_error for checkpoint in state.checkpoints):
        answer.status = "degraded"
        answer.problem = "ClickHouse is failing" if node.db.clickhouse else "a rollup is failing"
    return json_response(answer, 503 if answer.status == "down" else 200)


def ready(node: Node) -> Response:
    """Whether a load balancer should send this node traffic.

    A stopped pipeline or a full backlog is no cause. They would take out every node at once, and
    with them the answers, and the revocations that proxies fetch.
    """
    try:
        with node.db.read() as tx:
            read_head(tx)
        _probe_storage(node)
    except Unavailable:
        return json_response(Readiness("down", "storage is unavailable"), 503)
    return json_response(Readiness("ok"))


def _probe_storage(node: Node) -> None:
    """A full disk can still be read, so after a failed write only another write can tell."""
    if node.replica:
        with node.replica.read() as tx:
            read_head(tx)
    if node.db.last_write_failed:
        with node.db.read() as tx:
            is_replica = tx.is_read_only()
        if not is_replica:
            with node.db.write() as tx:
                add_to_count(tx, "probes")


def metrics(node: Node) -> Response:
    text = prometheus_client.generate_latest() + prometheus_client.generate_latest(_Stored(node))
    return Response(text, media_type="text/plain; version=0.0.4")


class _Stored:
    """The figures kept in the database. They are the installation's, so every node gives them."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def collect(self) -> Iterator[Metric]:
        try:
            state = _read_state(self._node)
        except Unavailable:
            state = None
        yield GaugeMetricFamily("storage_up", "Whether the database answers", state is not None)
        with suppress(Unavailable):
            if place := backup_place(self._node.settings):
                made = last_backup_ms(place, self._node.clock()) / SECOND_MS
                yield GaugeMetricFamily("backup_last_success_seconds", "When, in Unix time", made)
        if state is None:
            return
        task = state.task
        for name, meaning in (
            ("projected", "Events projected"),
            ("retry", "Failures that will be tried again"),
            ("dead_letter", "Events given up on after their last failure"),
        ):
            total = getattr(task, f"{name}_total")
            yield CounterMetricFamily(f"projector_events_{name}", meaning, total)
        yield SummaryMetricFamily(
            "projector_scan_duration_seconds",
            "Time spent projecting a page",
            count_value=task.scan_total,
            sum_value=task.scan_microseconds_total / 1e6,
        )
        yield CounterMetricFamily(
            "projector_lock_seconds",
            "Time in which no other projector could go on",
            task.lock_microseconds_total / 1e6,
        )
        yield GaugeMetricFamily("projector_queue_depth", "Events waiting", state.queue_depth)
        yield GaugeMetricFamily("projector_dead_letters", "Dead letters", state.dead_letters)
        yield GaugeMetricFamily(
            "projector_lag_seconds", "Age of the oldest pending event", state.lag_ms / SECOND_MS
        )
        yield GaugeMetricFamily(
            "archive_files_lost", "Archived files that are missing or damaged", state.lost_files
        )
        ahead_ms = max(0, state.head.booked_ms - self._node.clock())
        yield GaugeMetricFamily(
            "booking_time_ahead_seconds", "How far it is ahead of the clock", ahead_ms / SECOND_MS
        )
        lag = GaugeMetricFamily("rollup_lag", "Projection events not yet folded", labels=["rollup"])
        for checkpoint in state.checkpoints:
            lag.add_metric([checkpoint.name], checkpoint.lag)
        yield lag


def _read_state(node: Node) -> _State:
    with node.db.read() as tx:
        statuses = count_unprojected(tx)
        oldest = oldest_pending(tx)
        head = read_head(tx)
        # A node that only collects has no use for the archive, and need not have its folder.
        reads_archive = node.settings.node_roles() != {"collector"}
        return _State(
            queue_depth=statuses["pending"] + statuses["retry"],
            dead_letters=statuses["dead_letter"],
            lag_ms=max(0, node.clock() - oldest.collector_time) if oldest else 0,
            task=tx.row(select(projector_tasks)),
            checkpoints=read_checkpoints(tx, head.event_seq, node.clock()),
            head=head,
            lost_files=len(tx.archive.lost_among(stored_files(tx, only_copies=True)))
            if reads_archive
            else 0,
        )


def canary(node: Node, request: Request) -> Response:
    """aikey's proxy asks this, with no token."""
    try:
        return json_response(check_canary(node.db, request.query_params.get("event_id", "")))
    except Exception as error:
        return error_response(error, request.url.path)

"""The routes that take other programs' own formats."""

from functools import partial
from typing import Any

import msgspec
from starlette.responses import Response

from meterbook.core.errors import BadInput
from meterbook.core.events.batch import Receipt, Rejection
from meterbook.core.events.event import UsageEvent
from meterbook.ingest.sources import litellm
from meterbook.ingest.sources.otel import wire
from meterbook.ingest.sources.otel.logs import events_in_logs
from meterbook.ingest.sources.otel.spans import SpanUsage, Taken, events_in
from meterbook.server.api.answers import error_response
from meterbook.server.api.ingest_routes import store_events
from meterbook.server.api.node import Context
from meterbook.server.api.routing import Router
from meterbook.storage.unread import Unread, count_unread

router = Router("collector")


@router.route(
    "POST",
    "/v1/sources/litellm",
    "admin",
    "ingest",
    documented_body=list[dict[str, Any]],
    body_bytes_max=litellm.BODY_BYTES_MAX,
)
def send_litellm_records(context: Context, body: bytes) -> Receipt:
    """Store what LiteLLM's `generic_api` callback posts: an array, JSON Lines, or one record."""
    charged = context.node.memory(litellm.ChargedResponses)
    return _store(context, litellm.events_in(body, context.scope.org(None), charged))


def _refuse_export(path: str, error: Exception, content_type: str) -> Response:
    usual = error_response(error, path)
    status = 413 if getattr(error, "code", "") == "BATCH_TOO_LARGE" else usual.status_code
    message = msgspec.json.decode(usual.body)["message"]
    headers = {n: v for n, v in usual.headers.items() if not n.startswith("content-")}
    media_type = wire.media_type(content_type)
    return Response(wire.refusal(media_type, status, message), status, headers, media_type)


@router.route(
    "POST",
    "/v1/traces",
    "admin",
    "ingest",
    documented_body=wire.TraceRequest,
    documented_answer=dict[str, Any],
    refuse=partial(_refuse_export, "/v1/traces"),
)
def send_traces(context: Context, body: bytes) -> Response:
    """Store the GenAI spans of an OTLP/HTTP export, in protobuf or JSON, and answer in kind."""
    spans = wire.spans_in(body, wire.media_type(context.content_type))
    org_id, seen = context.scope.org(None), context.node.memory(SpanUsage)
    taken = events_in(context.db, org_id, spans, seen, context.now_ms)
    return _store_export(context, taken, "rejectedSpans")


@router.route(
    "POST",
    "/v1/logs",
    "admin",
    "ingest",
    documented_body=wire.LogsRequest,
    documented_answer=dict[str, Any],
    refuse=partial(_refuse_export, "/v1/logs"),
)
def send_logs(context: Context, body: bytes) -> Response:
    """Store the calls that Claude Code, Codex and Gemini CLI report as OTLP/HTTP log records."""
    records = wire.records_in(body, wire.media_type(context.content_type))
    return _store_export(
        context, events_in_logs(records, context.scope.org(None)), "rejectedLogRecords"
    )


def _store_export(context: Context, taken: Taken, count_name: str) -> Response:
    receipt, org_id = _store(context, taken.events), context.scope.org(None)
    if unread := {Unread(org_id, "span", name): n for name, n in taken.passed_over.items()}:
        with context.db.write() as tx:
            count_unread(tx, unread, context.now_ms)
    cause = receipt.errors[0].message if receipt.errors else ""
    media_type = wire.media_type(context.content_type)
    answer = wire.answer(media_type, count_name, receipt.rejected, cause)
    return Response(answer, media_type=media_type)


def _store(context: Context, events: list[UsageEvent | BadInput]) -> Receipt:
    places = [n for n, event in enumerate(events) if isinstance(event, UsageEvent)]
    receipt = store_events(context, [msgspec.json.encode(events[n]) for n in places])
    receipt.errors = [Rejection(places[error.index], error.message) for error in receipt.errors]
    for warning in receipt.warnings:
        warning.index = places[warning.index]
    for place, event in enumerate(events):
        if isinstance(event, BadInput):
            receipt.reject(place, event)
    receipt.errors.sort(key=lambda error: error.index)
    return receipt

"""OTLP's two encodings: spans and log records in, and answers out."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import msgspec
from google.protobuf.message import DecodeError
from msgspec import Struct
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs_service
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from meterbook.core.errors import BadInput
from meterbook.ingest.sources.fields import reader_of

PROTOBUF, JSON = "application/x-protobuf", "application/json"
_STATUS_ERROR = (2, "STATUS_CODE_ERROR")
_RPC_CODES = {400: 3, 401: 16, 403: 7, 413: 8, 503: 14}
_RPC_INTERNAL = 13

Attributes = dict[str, str | int | float | bool]


class Described(Protocol):
    """A span, a log record, or what is kept of one. Its resource gives what it lacks."""

    @property
    def attributes(self) -> Attributes: ...

    @property
    def resource(self) -> Attributes: ...


class Span(NamedTuple):
    """Ids are hexadecimal."""

    trace_id: str
    span_id: str
    parent_id: str
    start_ns: int
    end_ns: int
    has_failed: bool
    status_message: str
    attributes: Attributes
    resource: Attributes
    # The name of the instrumentation that made it.
    scope: str


class LogRecord(NamedTuple):
    """`name` is its body or its event's name. It can be any text, and must never be kept."""

    time_ns: int
    name: str
    attributes: Attributes
    resource: Attributes


class _Json(Struct, rename="camel"):
    pass


class _Value(_Json):
    string_value: str | None = None
    int_value: int | str | None = None
    double_value: float | str | None = None
    bool_value: bool | None = None


class _Pair(_Json):
    key: str = ""
    value: _Value | None = None


class _Status(_Json):
    code: int | str | None = None
    message: Any = None


class _Span(_Json):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    start_time_unix_nano: int | float | str | None = None
    end_time_unix_nano: int | float | str | None = None
    attributes: list[_Pair] | None = None
    status: _Status | None = None


class _Resource(_Json):
    attributes: list[_Pair] | None = None


class _Scope(_Json):
    name: str | None = None


class _ScopeSpans(_Json):
    scope: _Scope | None = None
    spans: list[_Span] | None = None


class _ResourceSpans(_Json):
    resource: _Resource | None = None
    scope_spans: list[_ScopeSpans] | None = None


class TraceRequest(_Json):
    resource_spans: list[_ResourceSpans] | None = None


class _LogRecord(_Json):
    time_unix_nano: int | float | str | None = None
    observed_time_unix_nano: int | float | str | None = None
    event_name: str | None = None
    body: _Value | None = None
    attributes: list[_Pair] | None = None


class _ScopeLogs(_Json):
    log_records: list[_LogRecord] | None = None


class _ResourceLogs(_Json):
    resource: _Resource | None = None
    scope_logs: list[_ScopeLogs] | None = None


class LogsRequest(_Json):
    resource_logs: list[_ResourceLogs] | None = None


_read_json, _read_json_logs = reader_of(TraceRequest), reader_of(LogsRequest)


def media_type(content_type: str) -> str:
    return PROTOBUF if "protobuf" in content_type.lower() else JSON


def spans_in(body: bytes, media: str) -> Iterator[Span]:
    return _protobuf_spans(body) if media == PROTOBUF else _json_spans(body or b"{}")


def records_in(body: bytes, media: str) -> Iterator[LogRecord]:
    return _protobuf_records(body) if media == PROTOBUF else _json_records(body or b"{}")


def answer(media: str, count_name: str, rejected: int, cause: str) -> bytes:
    """The answers to spans and to log records differ only in JSON's name for the count."""
    if media == JSON:
        partial = {"partialSuccess": {count_name: str(rejected), "errorMessage": cause}}
        return msgspec.json.encode(partial if rejected else {})
    response = service.ExportTraceServiceResponse()
    if rejected:
        response.partial_success.rejected_spans = rejected
        response.partial_success.error_message = cause
    return response.SerializeToString()


def refusal(media: str, status: int, message: str) -> bytes:
    """A `google.rpc.Status`."""
    code = _RPC_CODES.get(status, _RPC_INTERNAL)
    if media == JSON:
        return msgspec.json.encode({"code": code, "message": message})
    # The two messages have the same encoding: a number, followed by a text.
    alike = service.ExportTracePartialSuccess(rejected_spans=code, error_message=message)
    return alike.SerializeToString()


def _protobuf_spans(body: bytes) -> Iterator[Span]:
    try:
        request = service.ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        raise BadInput("the body is not an OTLP trace export in protobuf") from None
    for group in request.resource_spans:
        resource = _protobuf_attributes(group.resource.attributes)
        for scope, span in ((each.scope, s) for each in group.scope_spans for s in each.spans):
            yield Span(
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                span.start_time_unix_nano,
                span.end_time_unix_nano,
                span.status.code in _STATUS_ERROR,
                span.status.message,
                _protobuf_attributes(span.attributes),
                resource,
                scope.name,
            )


def _protobuf_records(body: bytes) -> Iterator[LogRecord]:
    try:
        request = logs_service.ExportLogsServiceRequest.FromString(body)
    except DecodeError:
        raise BadInput("the body is not an OTLP logs export in protobuf") from None
    for group in request.resource_logs:
        resource = _protobuf_attributes(group.resource.attributes)
        for record in (record for each in group.scope_logs for record in each.log_records):
            yield LogRecord(
                record.time_unix_nano or record.observed_time_unix_nano,
                record.body.string_value or record.event_name,
                _protobuf_attributes(record.attributes),
                resource,
            )


def _protobuf_attributes(pairs: Iterable[Any]) -> Attributes:
    return {
        pair.key: getattr(pair.value, kind)
        for pair in pairs
        if (kind := pair.value.WhichOneof("value")) in _Value.__struct_fields__
    }


def _json_spans(body: bytes) -> Iterator[Span]:
    try:
        request = _read_json(body)
    except BadInput as error:
        raise BadInput(f"the body is not an OTLP trace export: {error}") from None
    for group in request.resource_spans or ():
        resource = _json_attributes(group.resource.attributes if group.resource else None)
        for scope, span in ((e.scope, s) for e in group.scope_spans or () for s in e.spans or ()):
            status = span.status or _Status()
            yield Span(
                (span.trace_id or "").lower(),
                (span.span_id or "").lower(),
                (span.parent_span_id or "").lower(),
                _nanoseconds(span.start_time_unix_nano),
                _nanoseconds(span.end_time_unix_nano),
                status.code in _STATUS_ERROR,
                str(status.message or ""),
                _json_attributes(span.attributes),
                resource,
                (scope.name if scope else None) or "",
            )


def _json_records(body: bytes) -> Iterator[LogRecord]:
    try:
        request = _read_json_logs(body)
    except BadInput as error:
        raise BadInput(f"the body is not an OTLP logs export: {error}") from None
    for group in request.resource_logs or ():
        resource = _json_attributes(group.resource.attributes if group.resource else None)
        for record in (r for each in group.scope_logs or () for r in each.log_records or ()):
            yield LogRecord(
                _nanoseconds(record.time_unix_nano) or _nanoseconds(record.observed_time_unix_nano),
                (record.body and record.body.string_value) or record.event_name or "",
                _json_attributes(record.attributes),
                resource,
            )


def _json_attributes(pairs: list[_Pair] | None) -> Attributes:
    return {
        pair.key: value
        for pair in pairs or ()
        for value in (msgspec.structs.astuple(pair.value) if pair.value else ())
        if value is not None
    }


def _nanoseconds(given: int | float | str | None) -> int:
    """Read a time. One that is not valid gives 0, as an absent one does."""
    try:
        return min(int(given or 0), 2**64)
    except ValueError:
        return 0

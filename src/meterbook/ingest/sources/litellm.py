"""LiteLLM's `generic_api` callback. Only the fields that are named here are read."""

import base64
import io
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import islice
from typing import Any

import msgspec
from msgspec import Raw, Struct

from meterbook.core.digests import secret_digest
from meterbook.core.errors import BadInput
from meterbook.core.events.batch import BATCH_EVENTS_MAX, first_items
from meterbook.core.events.event import UsageEvent
from meterbook.core.events.outcome import precise_error_code
from meterbook.core.text import without_half_pairs, without_non_numbers
from meterbook.ingest.sources.fields import (
    Tokens,
    derived_id,
    is_key_id,
    name,
    reader_of,
    status_code,
    usable_tags,
)
from meterbook.protocols.clients import client_of
from meterbook.protocols.counts import as_number
from meterbook.protocols.lenient import NULL, at, lenient_decoder, name_in
from meterbook.protocols.openai.usage import parse_usage
from meterbook.protocols.registry import protocol_of

# This is large because LiteLLM's batches of 512 records hold the prompts too, by default.
BODY_BYTES_MAX = 64 * 2**20
_MASTER_KEY = "litellm_proxy_master_key"
_FETCHING_RESPONSE = ("aget_responses", "get_responses")
_FETCHING_BATCH = ("aretrieve_batch", "retrieve_batch")
_RESPONSES_REMEMBERED_MAX = 50_000
_SECONDS_MAX = 10**11


class _Metadata(Struct):
    user_api_key_hash: str | None = None
    user_api_key_user_id: str | None = None
    user_api_key_project_alias: str | None = None
    user_api_key_request_route: str | None = None
    usage_object: dict[str, Any] | None = None
    requester_custom_headers: Any = None


class _Failure(Struct):
    error_code: str | int | None = None
    error_class: str | None = None
    error_message: object = None


class _Costs(Struct):
    service_tier: str | None = None


class _Record(Struct, kw_only=True):
    id: str | None = None
    litellm_call_id: str | None = None
    status: str
    start: Decimal = msgspec.field(name="startTime")
    end: Decimal | None = msgspec.field(name="endTime", default=None)
    first_token: Decimal | None = msgspec.field(name="completionStartTime", default=None)
    call_type: str | None = None
    stream: bool | None = None
    cache_hit: bool | None = None
    model: str | None = None
    model_group: str | None = None
    model_id: str | None = None
    custom_llm_provider: str | None = None
    api_base: str | None = None
    prompt_tokens: Tokens = None
    completion_tokens: Tokens = None
    response_cost: Decimal | None = None
    cost_breakdown: _Costs | None = None
    end_user: str | int | None = None
    request_tags: list[object] | None = None
    metadata: _Metadata | None = None
    error_information: _Failure | None = None
    response: Raw = NULL
    session_id: Any = None
    trace_id: Any = None
    user_agent: Any = None


class _Response(Struct):
    background: Any = None


_read_record, _decode_response = reader_of(_Record), lenient_decoder(_Response)


class ChargedResponses:
    """The recent responses whose creation had a cost. Fetching one of these adds nothing."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._digests: OrderedDict[int, None] = OrderedDict()

    def add(self, org_id: str, response_id: str | None) -> None:
        with self._lock:
            self._digests[hash((org_id, response_id))] = None
            if len(self._digests) > _RESPONSES_REMEMBERED_MAX:
                self._digests.popitem(last=False)

    def has(self, org_id: str, response_id: str | None) -> bool:
        return hash((org_id, response_id)) in self._digests


def events_in(body: bytes, org_id: str, charged: ChargedResponses) -> list[UsageEvent | BadInput]:
    events: list[UsageEvent | BadInput] = []
    for record in _records_in(body):
        try:
            read = _read_record(record)
            events.append(_with_usage(_event(read, org_id), read, charged))
        except BadInput as error:
            events.append(error)
    return events


def _records_in(body: bytes) -> list[bytes] | list[Raw]:
    """LiteLLM can send an array, JSON Lines or one record, all under one content type."""
    body = without_non_numbers(without_half_pairs(body.removeprefix(b"\xef\xbb\xbf").strip()))
    records: list[bytes] | list[Raw]
    if _is_json(body):
        records = first_items(body) if body.startswith(b"[") else [body]
    else:
        records = list(islice(filter(bytes.strip, io.BytesIO(body)), BATCH_EVENTS_MAX + 1))
        if not (body.startswith(b"{") and any(map(_is_json, records))):
            raise BadInput("the body is neither JSON nor JSON Lines", "INVALID_JSON")
    if len(records) > BATCH_EVENTS_MAX:
        raise BadInput(f"a batch has at most {BATCH_EVENTS_MAX:,} records", "BATCH_TOO_LARGE")
    return records


def _is_json(text: bytes) -> bool:
    try:
        msgspec.json.decode(text, type=Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _event(record: _Record, org_id: str) -> UsageEvent:
    metadata, failure = record.metadata or _Metadata(), record.error_information or _Failure()
    start_us = _microseconds("startTime", record.start)
    end_us = _microseconds("endTime", record.end or record.start)
    code, status = str(failure.error_code or ""), "success"
    if code == "499" or failure.error_class == "ClientDisconnected":
        status = "canceled"
    elif record.status != "success":
        status = "rejected" if record.api_base == "" else "error"
    key, path = metadata.user_api_key_hash, metadata.user_api_key_request_route or ""
    if key and key != _MASTER_KEY and not is_key_id(key):
        key = secret_digest(key)
    event = UsageEvent(
        event_id=derived_id("litellm", record.litellm_call_id, record.id, start_us, record.status),
        org_id=org_id,
        source_id="litellm",
        source="litellm",
        response_id=None if record.cache_hit else name(_providers_id(record.id or "")),
        session_id=name_in(record.session_id or _session_in_trace(record)) or None,
        client=client_of(name_in(record.user_agent)),
        tags=usable_tags(_tags_of(record)),
        event_time=end_us // 1_000,
        occurred_at=start_us // 1_000,
        request_id=name(record.litellm_call_id),
        request_status=status,
        http_status_code=status_code(code),
        error_code=name(precise_error_code(failure.error_class or "", str(failure.error_message))),
        account_id=name(metadata.user_api_key_user_id) or (None if status == "rejected" else key),
        seat_id=name(str(record.end_user or "")),
        virtual_key_id=key,
        project=name(_tagged_project(record) or metadata.user_api_key_project_alias),
        provider_code=name(record.custom_llm_provider),
        credential_id=name(record.model_id),
        model=name((record.model or "").removeprefix(f"{record.custom_llm_provider}/")),
        requested_model=name(record.model_group),
        service_tier=name((record.cost_breakdown or _Costs()).service_tier),
        request_path=name(path),
        protocol_type=protocol_of(path),
        latency_ms=(end_us - start_us) / 1_000,
        usage_quality="partial" if status == "canceled" else None,
    )
    # Without a stream, LiteLLM gives the end of the call as the time of the first token.
    if record.stream and record.first_token:
        first_us = _microseconds("completionStartTime", record.first_token)
        event.ttft_ms = (first_us - start_us) / 1_000
    return event


def _with_usage(event: UsageEvent, record: _Record, charged: ChargedResponses) -> UsageEvent:
    """LiteLLM reports a batch's or a background response's cost again whenever it is fetched.

    So such a charge takes its event's id from the job, and not from the call that fetched it.
    """
    kind, job_id = record.call_type, (record.id or "").removesuffix("_batch_cost")
    if kind in _FETCHING_BATCH:
        is_charge = bool(record.response_cost or record.prompt_tokens)
        event.service_tier = "batch" if is_charge else None
    elif kind in _FETCHING_RESPONSE:
        is_plain = (_decode_response(record.response) or _Response()).background is False
        is_charge = bool(record.response_cost) and not (
            is_plain or charged.has(event.org_id, job_id)
        )
    else:
        if record.cache_hit:
            event.generate = False  # the counts are an earlier call's
            return event
        if record.response_cost:
            charged.add(event.org_id, job_id)
        _add_usage(event, record)
        return event
    event.generate = False
    event.response_id = event.response_id if is_charge else None
    if is_charge:
        event.event_id = derived_id("litellm", "job", job_id) if job_id else event.event_id
        _add_usage(event, record)
    elif kind in _FETCHING_BATCH and event.request_status == "success":
        event.is_superseded = True
    return event


def _add_usage(event: UsageEvent, record: _Record) -> None:
    """LiteLLM restates every provider's usage in OpenAI's form. Its own totals and cost win."""
    usage_object = (record.metadata or _Metadata()).usage_object or {}
    totals = dict.fromkeys(("total_tokens", "input_tokens", "output_tokens")) | {
        "prompt_tokens": record.prompt_tokens,
        "completion_tokens": record.completion_tokens,
    }
    usage = parse_usage(usage_object | totals).check("metadata.usage_object")
    # LiteLLM writes 0 for a price that it does not know.
    usage.billable_amount = record.response_cost or None
    usage.add_to(event)
    # Books may hold this record at revision 0 without the cache reads that have only a vendor's
    # name. A higher revision mends that, where the same revision would be a conflict.
    names = (("prompt_tokens_details", "cached_tokens"), ("cache_read_input_tokens",))
    usual = max(as_number(at(usage_object, *path)) or 0 for path in names)
    event.revision = 1 if usage.cache_read_input_tokens > usual else None


def _providers_id(given: str) -> str:
    """LiteLLM wraps a response's id in base64, together with the deployment that served it."""
    with suppress(ValueError):
        wrapped = base64.b64decode(given.removeprefix("resp_"), validate=True).decode()
        if wrapped.startswith("litellm:"):
            return wrapped.rpartition("response_id:")[2]
    return given


def _session_in_trace(record: _Record) -> object:
    """A call's `trace_id` is random, unless the caller has sent a session's id as a header."""
    headers = (record.metadata or _Metadata()).requester_custom_headers
    return isinstance(headers, dict) and record.trace_id in headers.values() and record.trace_id


def _tags_of(record: _Record) -> Iterator[tuple[str, str]]:
    """A tag is `name:value`, or one word. LiteLLM adds the user agent as a tag too."""
    if record.end_user:
        yield "end_user", str(record.end_user)
    for tag in record.request_tags or ():
        if isinstance(tag, str) and not tag.startswith(("project:", "User-Agent:")):
            named, colon, value = tag.partition(":")
            yield named, value if colon else "true"


def _tagged_project(record: _Record) -> str | None:
    tags = [tag for tag in record.request_tags or () if isinstance(tag, str)]
    return next((tag[8:].strip() for tag in tags if tag.startswith("project:")), None)


def _microseconds(field: str, seconds: Decimal) -> int:
    if not (seconds.is_finite() and 0 < seconds < _SECONDS_MAX):
        raise BadInput(f"{field}: must be seconds since 1970")
    return round(seconds * 1_000_000)

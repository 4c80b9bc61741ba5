"""Converse, which has one shape for all models, and InvokeModel, which has each maker's own."""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw, Struct, field

from meterbook.core.units import CACHE_READ, CACHE_WRITE, CACHE_WRITE_1H, INPUT, OUTPUT
from meterbook.protocols.anthropic.messages import MessagesReader
from meterbook.protocols.bedrock.frames import FrameSplitter
from meterbook.protocols.counts import Counts
from meterbook.protocols.lenient import at, lenient_decoder, name_in
from meterbook.protocols.reader import Reader
from meterbook.protocols.request import RequestFields
from meterbook.protocols.splitting import Splitter
from meterbook.protocols.usage import ReportedUsage

_HEADERS = {
    "x-amzn-bedrock-input-token-count": INPUT,
    "x-amzn-bedrock-output-token-count": OUTPUT,
    "x-amzn-bedrock-cache-read-input-token-count": CACHE_READ,
    "x-amzn-bedrock-cache-write-input-token-count": CACHE_WRITE,
}
_TABLE = {
    **dict.fromkeys(("inputTokens", "inputTokenCount"), INPUT),
    **dict.fromkeys(("outputTokens", "outputTokenCount"), OUTPUT),
    **dict.fromkeys(("cacheReadInputTokens", "cacheReadInputTokenCount"), CACHE_READ),
    **dict.fromkeys(("cacheWriteInputTokens", "cacheWriteInputTokenCount"), CACHE_WRITE),
    "cacheDetails.1h.inputTokens": CACHE_WRITE_1H,
    "cacheDetails.5m.inputTokens": "",
    **dict.fromkeys(("totalTokens", "invocationLatency", "firstByteLatency"), ""),
}


class _Event(Struct, rename="camel"):
    """A reply, or an event of its stream."""

    type: Any = None
    usage: Any = None
    error: Any = None
    delta: Raw = Raw()
    service_tier: Any = None
    performance_config: Any = None
    trace: Any = None
    stop_reason: Any = None
    metrics: Any = field(name="amazon-bedrock-invocationMetrics", default=None)


_decode_event = lenient_decoder(_Event)


def parse_usage(usage: dict[str, Any]) -> ReportedUsage:
    return ReportedUsage.of(Counts(usage, _TABLE), input_includes_cache=False)


class ConverseReader(Reader):
    """The model is the one in the path, since its id has the region that decides the price."""

    needs_whole_body = True
    _latency = ""

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.note(None, headers.get("x-amzn-bedrock-service-tier"))
        self._latency = headers.get("x-amzn-bedrock-performanceconfig-latency", "")
        if error := headers.get("x-amzn-errortype"):
            self.note_error({"code": error.partition(":")[0]})

    def splitter_for(self, content_type: str) -> Splitter | None:
        return FrameSplitter() if "amazon.eventstream" in content_type else None

    def read(self, document: bytes) -> bool:
        event = _decode_event(document) or _Event()
        self.note_error(event.error)
        self.has_output = self.has_output or bool(event.delta)
        self.is_answered = self.is_answered or bool(event.stop_reason)
        self.note(at(event.trace, "promptRouter", "invokedModelId"), at(event.service_tier, "type"))
        self._latency = name_in(at(event.performance_config, "latency")) or self._latency
        if isinstance(event.usage, dict):
            self.note_usage(parse_usage(event.usage))
            self.is_final = True
        return False

    def note_usage(self, usage: ReportedUsage) -> None:
        if self._latency == "optimized":
            usage.price_context["latency"] = self._latency
        super().note_usage(usage)


class InvokeReader(ConverseReader):
    """Bedrock counts the tokens of any model. Anthropic's own usage says more, so it wins."""

    def __init__(self, request: RequestFields) -> None:
        super().__init__(request)
        self._message = MessagesReader()

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        super().begin(status, headers)
        self._note_counts(Counts({name: headers.get(name) for name in _HEADERS}, _HEADERS))

    def read(self, document: bytes) -> bool:
        event, message = _decode_event(document) or _Event(), self._message
        self.note_error(event.error)
        self.has_output = self.has_output or not event.type or bool(event.delta)
        if event.type:
            message.read(document)
            self.response_id, self.is_answered = message.response_id, message.is_answered
            if message.usage and not message.usage.is_empty:
                self.note_usage(message.usage)
                self.is_final = message.is_final
        if event.metrics and not (message.usage and message.is_final):
            self._note_counts(Counts(event.metrics, _TABLE))
        return False

    def _note_counts(self, counts: Counts) -> None:
        if counts:
            self.note_usage(ReportedUsage.of(counts, input_includes_cache=False))
            self.is_final = True

"""Anthropic's messages."""

from typing import Any

from msgspec import Struct

from meterbook.protocols.base import Counts, Reader, at, count, items, lenient_decoder, name_in


class _Event(Struct):
    """A message, or an event of its stream."""

    type: Any = None
    message: Any = None
    model: Any = None
    usage: Any = None
    error: Any = None


_decode_event = lenient_decoder(_Event)


class MessagesReader(Reader):
    """A later usage object overwrites an earlier one, field by field."""

    def __init__(self) -> None:
        super().__init__()
        self._usage: dict[str, Any] = {}

    def read(self, document: bytes) -> bool:
        event = _decode_event(document)
        if event is None:
            return False
        if event.type == "content_block_delta":
            self.has_output = True
            return False
        self.note_error(event.error)
        usage = event.usage or at(event.message, "usage")
        if isinstance(usage, dict):
            self._usage |= {name: value for name, value in usage.items() if value is not None}
            # The top-level counts hold the `message` passes, but leave compaction out.
            self.counts = _sum([self._usage, *self._passes("compaction")])
        is_fast = self._usage.get("speed") == "fast"
        tier = "fast" if is_fast else self._usage.get("service_tier")
        self.note(event.model or at(event.message, "model"), tier)
        self.is_final = self.is_final or event.type in ("message_delta", "message_stop")
        return False

    def other_models(self) -> dict[str, Counts]:
        by_model: dict[str, list[Any]] = {}
        for advice in self._passes("advisor_message"):
            by_model.setdefault(name_in(advice.get("model")), []).append(advice)
        return {model: _sum(passes) for model, passes in by_model.items()}

    def _passes(self, kind: str) -> list[Any]:
        return [each for each in items(self._usage.get("iterations")) if at(each, "type") == kind]


def _sum(usages: list[Any]) -> Counts:
    def total(*path: str) -> int:
        return sum(count(usage, *path) for usage in usages)

    return Counts(
        input_includes_cache=False,
        input_tokens=total("input_tokens"),
        output_tokens=total("output_tokens"),
        cache_read_input_tokens=total("cache_read_input_tokens"),
        cache_creation_input_tokens=total("cache_creation_input_tokens"),
        # A stream gives the split only at its start, and the writes can be restated lower.
        cache_creation_1h_input_tokens=sum(
            min(
                count(usage, "cache_creation", "ephemeral_1h_input_tokens"),
                count(usage, "cache_creation_input_tokens"),
            )
            for usage in usages
        ),
        reasoning_tokens=total("output_tokens_details", "thinking_tokens"),
        web_search_requests=total("server_tool_use", "web_search_requests"),
    )

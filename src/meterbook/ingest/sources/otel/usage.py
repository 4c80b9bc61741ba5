"""A span's usage, under the names of each instrumentation that we know."""

import ast
from contextlib import suppress
from decimal import Decimal

from meterbook.core.errors import BadInput
from meterbook.core.events.event import BILLABLE_AMOUNT_MAX, COUNT_MAX
from meterbook.core.units import (
    CACHE_READ,
    CACHE_WRITE,
    CACHE_WRITE_1H,
    INPUT,
    OUTPUT,
    REASONING,
    WEB_SEARCHES,
)
from meterbook.ingest.sources.otel.wire import Span
from meterbook.protocols.counts import Counts, as_number
from meterbook.protocols.openai.usage import parse_usage
from meterbook.protocols.usage import ReportedUsage

_MODALITIES = ("text", "audio", "image", "video")
_BY_PREFIX = {
    # OpenTelemetry's conventions, old and new, and OpenLLMetry's and Pydantic AI's additions.
    "gen_ai.usage.": {
        **dict.fromkeys(("input_tokens", "prompt_tokens"), INPUT),
        **dict.fromkeys(("output_tokens", "completion_tokens"), OUTPUT),
        **dict.fromkeys(
            (
                "cache_read.input_tokens",
                "cache_read_input_tokens",
                "cache_read_tokens",
                "details.cache_read_tokens",
                "details.cache_read_input_tokens",
            ),
            CACHE_READ,
        ),
        **dict.fromkeys(
            (
                "cache_write.input_tokens",
                "cache_creation.input_tokens",
                "cache_creation_input_tokens",
                "cache_write_tokens",
                "details.cache_write_tokens",
                "details.cache_creation_input_tokens",
            ),
            CACHE_WRITE,
        ),
        **dict.fromkeys(
            ("reasoning.output_tokens", "reasoning_tokens", "details.reasoning_tokens"), REASONING
        ),
        **{
            f"{m}.{side}_tokens": f"{side}_{m}_tokens"
            for m in _MODALITIES
            for side in ("input", "output")
        },
        **{
            f"details.{name}": name
            for name in ("input_audio_tokens", "output_audio_tokens", "cache_audio_read_tokens")
        },
        "details.web_search_requests": WEB_SEARCHES,
        **dict.fromkeys(("total_tokens", "details.input_tokens", "details.output_tokens"), ""),
    },
    # Anthropic's own SDK.
    "anthropic.usage.": {
        "cache_creation.ephemeral_1h_input_tokens": CACHE_WRITE_1H,
        "cache_creation.ephemeral_5m_input_tokens": "",
        "server_tool_use.web_search_requests": WEB_SEARCHES,
        "server_tool_use.web_fetch_requests": "",
        "compaction.input_tokens": "_compaction_input",
        "compaction.output_tokens": "_compaction_output",
    },
    "codex.usage.": {"reasoning_output_tokens": REASONING, "total_tokens": ""},
    # OpenInference.
    "llm.token_count.": {
        "prompt": INPUT,
        "completion": OUTPUT,
        "prompt_details.cache_read": CACHE_READ,
        "prompt_details.cache_write": CACHE_WRITE,
        "prompt_details.audio": "input_audio_tokens",
        "completion_details.audio": "output_audio_tokens",
        "completion_details.reasoning": REASONING,
        "total": "",
    },
    # The Vercel AI SDK's own format.
    "ai.usage.": {
        **dict.fromkeys(("inputTokens", "promptTokens", "tokens"), INPUT),
        **dict.fromkeys(("outputTokens", "completionTokens"), OUTPUT),
        **dict.fromkeys(("cachedInputTokens", "inputTokenDetails.cacheReadTokens"), CACHE_READ),
        "inputTokenDetails.cacheWriteTokens": CACHE_WRITE,
        **dict.fromkeys(("reasoningTokens", "outputTokenDetails.reasoningTokens"), REASONING),
        **dict.fromkeys(
            ("totalTokens", "inputTokenDetails.noCacheTokens", "outputTokenDetails.textTokens"), ""
        ),
    },
}
_PREFIXES = tuple(_BY_PREFIX)
_TABLE = {start + name: unit for start, names in _BY_PREFIX.items() for name, unit in names.items()}
_LITERAL_LENGTH_MAX = 4_096
# A count of the cache's writes by how long they live has this in its name.
_LIFETIME = "ephemeral_"


def usage_in(span: Span, input_includes_cache: bool) -> ReportedUsage:
    counts = Counts({n: v for n, v in span.attributes.items() if n.startswith(_PREFIXES)}, _TABLE)
    usage = ReportedUsage.of(counts, input_includes_cache)
    if counts["_compaction_input"] or counts["_compaction_output"]:
        # The span's other counts leave it out. Its input has the cached tokens mixed in.
        compaction = usage.other_passes["compaction"] = ReportedUsage(
            input_includes_cache=True,
            input_tokens=int(counts["_compaction_input"]),
            output_tokens=int(counts["_compaction_output"]),
        )
        if usage.cache_read_input_tokens or usage.cache_creation_input_tokens:
            compaction.add_doubt("unread_usage", "compaction.cache_read_input_tokens")
    # LiteLLM has the cache only in its whole usage object, which it writes as Python prints it.
    written = span.attributes.get("metadata.usage_object")
    if isinstance(written, str) and len(written) <= _LITERAL_LENGTH_MAX:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            whole = parse_usage({**ast.literal_eval(written)})
            usage = whole if whole.has_tokens and not whole.malformed else usage
    if usage.cache_creation_input_tokens and not _states_lifetime(span, str(written)):
        usage.add_doubt("unknown_cache_lifetime")
    # It writes 0 for a price that it does not know.
    cost = as_number(span.attributes.get("gen_ai.cost.total_cost")) or Decimal(0)
    usage.billable_amount = cost if 0 < cost <= BILLABLE_AMOUNT_MAX else None
    return usage


def _states_lifetime(span: Span, usage_object: str) -> bool:
    return any(_LIFETIME in each for each in (usage_object, *span.attributes.keys() & _TABLE))


def check(usage: ReportedUsage) -> None:
    if usage.malformed:
        raise BadInput(f"{usage.malformed[0]}: must be a whole number from 0 to {COUNT_MAX:,}")

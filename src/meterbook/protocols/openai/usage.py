"""The usage object of OpenAI's APIs, with the names that other vendors have added to it."""

from typing import Any

from meterbook.core.units import (
    CACHE_READ,
    CACHE_WRITE,
    CACHE_WRITE_1H,
    INPUT,
    OUTPUT,
    REASONING,
    WEB_SEARCHES,
)
from meterbook.protocols.counts import Counts
from meterbook.protocols.usage import CHARGE_FIELDS, ReportedUsage, stated_cost

_MODALITIES = ("text", "audio", "image", "video")
_CITATIONS = "output_citation_tokens"

_CACHE_DETAILS = {
    "cached_tokens": CACHE_READ,
    **{f"cached_tokens_details.{m}_tokens": f"cache_{m}_read_tokens" for m in _MODALITIES},
    **{f"cached_tokens_details.cached_{m}_tokens": f"cache_{m}_read_tokens" for m in _MODALITIES},
    "cache_write_tokens": CACHE_WRITE,
    "cache_write_tokens_details.ttl_12h_tokens": "cache_write_12h_tokens",
    "cache_write_tokens_details.ttl_30m_tokens": "",
    # Anthropic's names, as Qwen, Perplexity, Databricks and LiteLLM use them.
    "cache_read_input_tokens": CACHE_READ,
    "cache_creation_input_tokens": CACHE_WRITE,
    "cache_creation_tokens": CACHE_WRITE,
    "cache_creation.ephemeral_1h_input_tokens": CACHE_WRITE_1H,
    "cache_creation.ephemeral_5m_input_tokens": "",
    "cache_creation_token_details.ephemeral_1h_input_tokens": CACHE_WRITE_1H,
    "cache_creation_token_details.ephemeral_5m_input_tokens": "",
}
_INPUT_DETAILS = {
    **_CACHE_DETAILS,
    **{f"{m}_tokens": f"input_{m}_tokens" for m in _MODALITIES},
    "web_search_requests": WEB_SEARCHES,
}
_OUTPUT_DETAILS = {
    **{f"{m}_tokens": f"output_{m}_tokens" for m in _MODALITIES},
    "reasoning_tokens": REASONING,
    # Both are billed as the output that they are a part of.
    "accepted_prediction_tokens": "",
    "rejected_prediction_tokens": "",
}
_TOOLS = {
    "web_search_requests": WEB_SEARCHES,
    "web_fetch_requests": "",
    "tool_calls_requested": "",
    "tool_calls_executed": "",
}
# Chat completions, responses and Realtime each have their own names for the same objects.
_OBJECTS = {
    ("prompt_tokens_details", "input_tokens_details", "input_token_details"): _INPUT_DETAILS,
    ("completion_tokens_details", "output_tokens_details", "output_token_details"): _OUTPUT_DETAILS,
    ("server_tool_use", "server_tool_use_details"): _TOOLS,
}
_TABLE = {
    **dict.fromkeys(("prompt_tokens", "input_tokens"), INPUT),
    **dict.fromkeys(("completion_tokens", "output_tokens"), OUTPUT),
    "total_tokens": "_total",
    "reasoning_tokens": "_reasoning",
    "seconds": "input_audio_seconds",
    **_CACHE_DETAILS,
    **{f"{o}.{n}": unit for names, t in _OBJECTS.items() for o in names for n, unit in t.items()},
    **CHARGE_FIELDS,
    # Groq and Cerebras
    **dict.fromkeys(("queue_time", "prompt_time", "completion_time", "total_time"), ""),
    # DeepSeek
    "prompt_cache_hit_tokens": CACHE_READ,
    "prompt_cache_miss_tokens": "",
    # Mistral
    "num_cached_tokens": CACHE_READ,
    "prompt_audio_seconds": "input_audio_seconds",
    "pages_processed": "input_document_pages",
    "doc_size_bytes": "",
    # Perplexity
    "citation_tokens": _CITATIONS,
    "num_search_queries": WEB_SEARCHES,
    "tool_calls_details.search_web.invocation": WEB_SEARCHES,
    # xAI
    "cached_prompt_text_tokens": CACHE_READ,
    "billable_audio_seconds": "audio_seconds",
    "input_text_messages": "input_text_messages",
    "num_server_side_tools_used": "",
    "server_side_tool_usage_details.web_search_calls": WEB_SEARCHES,
    "server_side_tool_usage_details.x_search_calls": "social_searches",
    "server_side_tool_usage_details.file_search_calls": "storage_searches",
    "server_side_tool_usage_details.code_interpreter_calls": "code_executions",
    # Cohere
    "search_units": "rerank_searches",
}


def parse_usage(usage: dict[str, Any]) -> ReportedUsage:
    counts = Counts(usage, _TABLE)
    # Gemini's and xAI's totals include thinking that their output counts leave out.
    left_out = max(0, counts["_total"] - counts[INPUT] - counts[OUTPUT])
    cache, reasoning = counts[CACHE_READ] + counts[CACHE_WRITE], counts["_reasoning"]
    is_cache_apart = left_out == cache > counts[INPUT]
    if is_cache_apart:
        left_out = 0
    elif left_out and not any(_TABLE.get(name) in (INPUT, OUTPUT) for name in usage):
        counts[INPUT], left_out = left_out, 0  # some embeddings give only a total
    if "citation_tokens" in usage or "num_search_queries" in usage:
        # Perplexity leaves both out of its output, and out of its total.
        left_out = max(left_out, counts[_CITATIONS] + reasoning)
    counts[OUTPUT] += left_out
    counts[REASONING] = max(counts[REASONING], reasoning, left_out - counts[_CITATIONS])
    reported = ReportedUsage.of(counts, input_includes_cache=not is_cache_apart)
    reported.billable_amount = stated_cost(usage)
    return reported

"""Gemini's usage, which has one set of names in generateContent and another in Interactions."""

import re

from meterbook.core.units import CACHE_READ, INPUT, OUTPUT, REASONING, WEB_SEARCHES
from meterbook.protocols.counts import Counts
from meterbook.protocols.lenient import at, name_in
from meterbook.protocols.usage import ReportedUsage

_TOOL_TOKENS = "input_tool_tokens"
_MODALITIES = ("text", "audio", "image", "video", "document")
_BY_MODALITY = {
    ("promptTokensDetails", "promptTokenDetails", "input_tokens_by_modality"): "input_{}_tokens",
    ("candidatesTokensDetails", "output_tokens_by_modality"): "output_{}_tokens",
    ("cacheTokensDetails", "cached_tokens_by_modality"): "cache_{}_read_tokens",
    ("toolUsePromptTokensDetails", "tool_use_tokens_by_modality"): "input_{}_tool_tokens",
}
_TABLE = {
    **dict.fromkeys(("promptTokenCount", "total_input_tokens"), INPUT),
    **dict.fromkeys(("candidatesTokenCount", "total_output_tokens"), OUTPUT),
    **dict.fromkeys(("thoughtsTokenCount", "total_thought_tokens"), REASONING),
    **dict.fromkeys(("cachedContentTokenCount", "total_cached_tokens"), CACHE_READ),
    **dict.fromkeys(("toolUsePromptTokenCount", "total_tool_use_tokens"), _TOOL_TOKENS),
    **dict.fromkeys(("totalTokenCount", "total_tokens", "initial_input_tokens"), ""),
    **{
        f"{name}.{modality}.{count}": unit.format(modality)
        for names, unit in _BY_MODALITY.items()
        for name in names
        for modality in _MODALITIES
        for count in ("tokenCount", "tokens")
    },
    "grounding_tool_count.google_search.count": WEB_SEARCHES,
    "grounding_tool_count.google_maps.count": "maps_searches",
    "grounding_tool_count.retrieval.count": "_retrievals",
}
# These models charge one search fee for a grounded prompt. Later ones charge for each query.
_CHARGED_BY_PROMPT = ("gemini-1", "gemini-2")


def parse_usage(usage: object) -> ReportedUsage:
    """Gemini counts tool-use prompts and thinking apart, so we add them in."""
    counts = Counts(usage, _TABLE)
    for name in [name for name in counts if "document" in name]:  # a page is billed as an image
        counts[name.replace("document", "image")] += counts.pop(name)
    for name in [name for name in counts if name.endswith("_tool_tokens")]:
        counts[name.replace("_tool", "")] += counts[name]
    counts[OUTPUT] += counts[REASONING]
    reported = ReportedUsage.of(counts, input_includes_cache=True)
    reported.tier = name_in(at(usage, "serviceTier") or at(usage, "trafficType"))
    return reported


def parse_usage_of_sdk(usage: dict[str, object]) -> ReportedUsage:
    """The Python SDK writes the names of generateContent with underscores."""
    return parse_usage(_in_camel_case(usage) if "prompt_token_count" in usage else usage)


def _in_camel_case(value: object, depth_left: int = 3) -> object:
    if isinstance(value, list) and depth_left:
        return [_in_camel_case(each, depth_left - 1) for each in value]
    if isinstance(value, dict) and depth_left:
        names = (re.sub("_(.)", lambda found: found[1].upper(), name) for name in value)
        inner = (_in_camel_case(each, depth_left - 1) for each in value.values())
        return dict(zip(names, inner, strict=True))
    return value


def add_searches(usage: ReportedUsage, model: str, queries: int, has_other_tools: bool) -> None:
    """The results of a search are not billed as input, but those of other tools are."""
    by_prompt = model.removeprefix("models/").startswith(_CHARGED_BY_PROMPT)
    usage.web_search_requests = min(queries, 1) if by_prompt else queries
    if queries and _TOOL_TOKENS in usage.units:
        usage.price_context["tool_tokens"] = "mixed" if has_other_tools else "search"

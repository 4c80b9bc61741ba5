"""CLIProxyAPI's counts as disjoint buckets. Older records count as each provider does."""

import re

from msgspec import Struct, field

from meterbook.core.doubts import mark
from meterbook.core.events.event import UsageEvent
from meterbook.ingest.sources.fields import Tokens

# How tokens are counted depends on the executor and the provider, not on the model. The first
# family that fits is used.
_FAMILIES = {
    "openai": "openaicompat",
    "gemini": "gemini|vertex|aistudio|antigravity|interactions",
    "claude": "claude|anthropic",
    "openai-like": "openai|codex|xai|grok|kimi|qwen|deepseek|openrouter",
}


class Native(Struct):
    input_tokens: Tokens = None
    output_tokens: Tokens = None
    reasoning_tokens: Tokens = None
    cached_tokens: Tokens = None
    cache_read_tokens: Tokens = None
    cache_read_tokens_present: bool | None = None
    cache_creation_tokens: Tokens = None
    cache_creation_5m_tokens: Tokens = None
    cache_creation_1h_tokens: Tokens = None
    total_tokens: Tokens = None


class _Side(Struct):
    uncached_tokens: Tokens = None
    cache_read_tokens: Tokens = None
    cache_write_tokens: Tokens = None
    non_reasoning_tokens: Tokens = None
    reasoning_tokens: Tokens = None


class Breakdown(Struct):
    quality: str | None = None
    total_tokens: Tokens = None
    input: _Side = field(default_factory=_Side)
    output: _Side = field(default_factory=_Side)


def add_usage(event: UsageEvent, native: Native, breakdown: Breakdown | None, origin: str) -> None:
    """Set the event's counts.

    Tokens that fit no bucket appear only in the total, which makes the event inconsistent.
    """
    if breakdown and breakdown.quality:
        prompt, reply = breakdown.input, breakdown.output
        event.input_includes_cache, event.input_tokens = False, prompt.uncached_tokens
        event.cache_read_input_tokens = prompt.cache_read_tokens
        event.cache_creation_input_tokens = prompt.cache_write_tokens
        event.output_tokens = (reply.non_reasoning_tokens or 0) + (reply.reasoning_tokens or 0)
        event.reasoning_tokens, event.total_tokens = reply.reasoning_tokens, breakdown.total_tokens
        event.usage_quality = "inconsistent" if breakdown.quality == "inconsistent" else None
        _add_lifetime(event, native)
    else:
        found = (name for name, words in _FAMILIES.items() if re.search(words, origin.lower()))
        add_native_usage(event, native, next(found, None))


def add_native_usage(event: UsageEvent, native: Native, family: str | None) -> None:
    n = native
    event.input_includes_cache, event.total_tokens = family != "claude", n.total_tokens
    parts = (n.cached_tokens, n.cache_read_tokens, n.cache_creation_tokens, n.reasoning_tokens)
    if family is None and any(parts):  # without these, every convention is the same
        event.usage_quality = "inconsistent"
        return
    event.input_tokens, event.output_tokens = n.input_tokens, n.output_tokens
    event.reasoning_tokens = n.reasoning_tokens
    event.cache_read_input_tokens = n.cache_read_tokens
    event.cache_creation_input_tokens = n.cache_creation_tokens
    if family == "gemini":
        event.output_tokens = (n.output_tokens or 0) + (n.reasoning_tokens or 0)
    if family == "claude":
        event.total_tokens = None  # some versions leave the cache out of it
        if n.cached_tokens and not (n.cache_read_tokens or n.cache_creation_tokens):
            # The record does not say whether these were reads or writes. We assume the cheaper,
            # reads.
            event.cache_read_input_tokens, event.usage_quality = n.cached_tokens, "partial"
            mark(event, "unknown_cache_writes")
    elif not n.cache_read_tokens_present:
        event.cache_read_input_tokens = n.cache_read_tokens or n.cached_tokens
    _add_lifetime(event, native)


def _add_lifetime(event: UsageEvent, native: Native) -> None:
    if event.cache_creation_input_tokens:
        event.cache_creation_1h_input_tokens = native.cache_creation_1h_tokens
        if native.cache_creation_1h_tokens is None and native.cache_creation_5m_tokens is None:
            mark(event, "unknown_cache_lifetime")

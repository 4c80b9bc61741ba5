"""The usage of a message, which may have taken several passes and several models."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct, field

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
from meterbook.protocols.lenient import Json, at, items, lenient_decoder, name_in
from meterbook.protocols.usage import CHARGE_FIELDS, ReportedUsage, stated_cost

_TABLE = {
    "input_tokens": INPUT,
    "output_tokens": OUTPUT,
    "cache_read_input_tokens": CACHE_READ,
    "cache_creation_input_tokens": CACHE_WRITE,
    "cache_creation.ephemeral_1h_input_tokens": CACHE_WRITE_1H,
    "cache_creation.ephemeral_5m_input_tokens": "_five_minutes",
    "output_tokens_details.thinking_tokens": REASONING,
    "server_tool_use.web_search_requests": WEB_SEARCHES,
    # A fetch has no fee. Code is billed by the container's hour, after a free allowance.
    "server_tool_use.web_fetch_requests": "",
    "iterations": "",
    **CHARGE_FIELDS,
}
# The passes that the top-level counts include. They leave out compaction and advice.
_ANSWERS = ("message", "fallback_message")
_ADVICE = "advisor_message"
_ANYWHERE = ("", "global", "not_available")


class Decline(NamedTuple):
    """A model refused, and another took over."""

    model: str
    category: str


class _Block(Struct):
    type: Any = None
    source: Any = field(name="from", default=None)
    trigger: Any = None


_decode_blocks, _decode_block = lenient_decoder(list[_Block]), lenient_decoder(_Block)


def declines_in(content: Json) -> list[Decline]:
    """`content` is a message's list of blocks, or one block."""
    if b'"fallback"' not in bytes(content):
        return []
    blocks = _decode_blocks(content) or [_decode_block(content) or _Block()]
    return [
        Decline(name_in(at(block.source, "model")), _category(block.trigger))
        for block in blocks
        if block.type == "fallback"
    ]


def refusal_in(stop_reason: object, stop_details: object) -> str:
    """The category for which the message ended in a refusal. Empty if it did not."""
    return _category(stop_details) if stop_reason == "refusal" else ""


def _category(details: object) -> str:
    if not isinstance(details, dict):
        return "unknown"
    return name_in(details.get("category"))[:64] or "none"


class _Pass(NamedTuple):
    kind: str
    suffix: str
    fields: dict[str, Any]
    counts: Counts


def parse_usage(
    usage: dict[str, Any], refusal: str = "", declines: Sequence[Decline] = ()
) -> ReportedUsage:
    """Each of `iterations` is priced by itself. The last answer is the main one."""
    passes, counts = _passes(usage), _counts(usage)
    answers = [each for each in passes if each.kind in _ANSWERS]
    last: _Pass | None
    if answers:
        _share_out(counts, [each.counts for each in answers])
        last = answers[-1]
    else:  # a reply can stop after its compaction
        is_empty = not any(counts.values())
        last = next((p for p in passes[::-1] if is_empty and p.kind != _ADVICE), None)
    main = ReportedUsage.of(last.counts if last else counts, input_includes_cache=False)
    main.malformed, main.unknown = counts.malformed, counts.unknown
    main.tier, main.billable_amount = _tier_of(usage), stated_cost(usage)
    has_fallen_back = last is not None and last.kind == "fallback_message"
    if last and has_fallen_back:
        main.model = name_in(last.fields.get("model"))
    if refusal and not main.output_tokens:
        main.price_context["early_refusal"] = refusal

    for each in passes:
        if each is last or not any(each.counts.values()):
            continue
        other = main.other_passes[each.suffix] = ReportedUsage.of(each.counts, False)
        other.model = name_in(each.fields.get("model"))
        other.tier = _tier_of(each.fields if each.kind == _ADVICE else usage)
        if has_fallen_back and each.kind != _ADVICE:
            _note_decline(other, declines, is_answer=each.kind in _ANSWERS)
    if (region := name_in(usage.get("inference_geo"))[:64]) not in _ANYWHERE:
        for reported in (main, *main.other_passes.values()):
            reported.price_context["region"] = region
    return main


def _counts(usage: dict[str, Any]) -> Counts:
    counts = Counts(usage, _TABLE)
    counts[CACHE_WRITE] = counts[CACHE_WRITE] or counts[CACHE_WRITE_1H] + counts["_five_minutes"]
    return counts


def _passes(usage: dict[str, Any]) -> list[_Pass]:
    """The suffixes are frozen. Advice is numbered by itself, and other passes by their place."""
    passes, advice = [], 0
    for place, each in enumerate(items(usage.get("iterations"))):
        if isinstance(each, dict):
            kind = name_in(each.get("type"))
            advice += kind == _ADVICE
            suffix = str(advice) if kind == _ADVICE else f"p{place}"
            passes.append(_Pass(kind, suffix, each, _counts(each)))
    return passes


def _share_out(whole: Counts, answers: list[Counts]) -> None:
    """Give the last answer what only the top level counts, such as searches.

    A part that would not fit into the last answer's own count goes to the ones before it.
    """
    containers = {REASONING: OUTPUT, CACHE_WRITE_1H: CACHE_WRITE}
    for unit in sorted(whole, key=containers.__contains__):
        left = max(0, whole[unit] - sum(each[unit] for each in answers))
        for each in reversed(answers):
            room = max(0, each[containers[unit]] - each[unit]) if unit in containers else left
            each[unit] += min(left, room)
            left -= min(left, room)


def _note_decline(other: ReportedUsage, declines: Sequence[Decline], is_answer: bool) -> None:
    """For a pass that came before a fallback."""
    if not other.model and len(declines) == 1 and is_answer:
        other.model = declines[0].model
    if not other.model:
        other.add_doubt("assumed_model")
    if is_answer and not other.output_tokens:
        own = [each for each in declines if other.model.startswith(each.model)] or declines
        other.price_context["early_refusal"] = own[0].category if own else "unknown"


def _tier_of(usage: dict[str, Any]) -> str:
    return "fast" if usage.get("speed") == "fast" else name_in(usage.get("service_tier"))

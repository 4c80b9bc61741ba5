"""What a request says about the most that it can use. Each metered route names one of these."""

import io
import re
import wave
from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import replace

from meterbook.core.errors import BadInput
from meterbook.protocols.body import Body, is_form, read_form, text_of
from meterbook.protocols.lenient import NULL, at, items, lenient_decoder, name_in

# A token takes at least a byte of the request. Providers add a preamble, as for tools.
_PREAMBLE_TOKENS = 1_000
# The thinnest codec for speech, Opus at 6 kbit/s.
AUDIO_BYTES_A_SECOND = 750
# The largest image at the highest quality stays below this.
_IMAGE_TOKENS = 32_768
_COUNT_MAX = 10**10
# The longest reply that each maker's models give. The first that matches counts.
_LONGEST_REPLIES = [
    (re.compile(pattern), tokens)
    for pattern, tokens in {
        r"\bgpt-(?:3|4o|4-|4\.1|realtime|audio)": 32_768,
        r"\bgemini-": 65_536,
        r"\bgpt-5[\d.]*-pro": 272_000,
        r"\b(?:gpt-5|o\d|claude-)": 131_072,
        "": 400_000,
    }.items()
]
# With these the provider adds input of its own: what it has stored or can fetch, or a tool's finds.
# The client's own tools often have a `prompt` or a `url`, so neither name is enough by itself.
_ADDRESS = rb'_?[uU]r[il]"\s*:\s*(?>\{[^{}]*?"url"\s*:\s*)?"(?!data:)'
_ADDS_INPUT = re.compile(
    rb'"(?=[ac-gimprtuvw])(?:'
    # The one group is for a picture.
    rb'(image%b|type"\s*:\s*"image"\s*,\s*"source"\s*:\s*\{\s*"type"\s*:\s*"url")'
    rb"|(?:file|audio|video|document)%b"
    rb'|(?:conversation|prompt)"\s*:\s*\{\s*"(?:id|version|variables)"'
    rb"|(?:previous_\w+_id|conversation|cached_?[cC]ontent|file_id|uri)"
    rb'"\s*:\s*"(?!data:|none"|auto")'
    rb"|(?:(?:google|file|web|enterprise_?[wW]eb)_?[sS]earch\w*|google_?[mM]aps|url_?[cC]ontext"
    rb'|code_?[eE]xecution|retrieval|data_sources)"\s*:(?!\s*null)'
    rb'|type"\s*:\s*"(?:web_|file_search|x_search|code_|google_|url|mcp|item_reference))'
    % (_ADDRESS, _ADDRESS)
)
# No encoder escapes a letter, so this can only hide one of those. Some do escape a backtick.
_ESCAPED_LETTER = re.compile(rb"\\u00(?<!\\\\u00)(?!60)[4-7]")
_CONTEXT_TOKENS = 1_100_000
_HIDES_REASONING = re.compile(r"\b(?:o\d|gpt-[5-9]|codex|gemini-(?!1|2\.0)|grok|claude)")


class Bounds(Struct, frozen=True, array_like=True):
    """The most that one call, or many of a batch, can use of one model."""

    # It is empty for the model that the call asks for.
    model: str = ""
    prompt_tokens: int = 0
    longest_prompt: int = 0
    # Of the replies that have a limit, together; and how many replies have none.
    output_tokens: int = 0
    unlimited: int = 0
    replies: int = 1
    audio_seconds: int = 0
    tier: str = ""
    region: str = ""
    # What the provider may add to the prompt.
    added_tokens: int = 0

    def output_at_most(self, model: str) -> int:
        return self.output_tokens + self.unlimited * _longest_reply(model)


@lru_cache(maxsize=256)
def _longest_reply(model: str) -> int:
    return next(tokens for pattern, tokens in _LONGEST_REPLIES if pattern.search(model.lower()))


# Given a request's body, this says what each of its models can use. None if it cannot be told.
Worst = Callable[[Body], list[Bounds] | None]


class _Named(Struct):
    model: Any = None


_decode_fields = lenient_decoder(dict[str, Raw])
_decode_value: Callable[[Raw], Any] = lenient_decoder(object)
_decode_list, _decode_named = lenient_decoder(list[Raw]), lenient_decoder(_Named)


def generation(
    *limits: str, counts: Iterable[str] = (), replies_per: str = "", kept_tokens: int = 0
) -> Worst:
    """Only the route's own fields count, since a provider may ignore those of another API.

    `limits` and `counts` are dotted paths. `replies_per` is a list with a prompt in each item.
    `kept_tokens` is the longest conversation, if the provider keeps one without being asked.
    """
    rates = ("service_tier", "serviceTier", "speed", "inference_geo")
    steering = {path.partition(".")[0] for path in (*counts, replies_per, *rates)}

    def worst(body: Body) -> list[Bounds]:
        fields = _decode_fields(body) or {}
        replies, tier, region = 1, "", ""
        if not steering.isdisjoint(fields):
            replies = _largest(fields, counts) or 1
            prompts = _decode_list(fields.get(replies_per, NULL))
            replies *= len(prompts) if prompts and not _is_number(prompts[0]) else 1
            asked = value_at(fields, "service_tier") or value_at(fields, "serviceTier")
            is_fast = value_at(fields, "speed") == "fast"
            tier = "fast" if is_fast else name_in(at(asked, "type") or asked)
            region = "us" if value_at(fields, "inference_geo") == "us" else ""
        limit, prompt = _largest(fields, limits), len(body) + _PREAMBLE_TOKENS
        seconds, unlimited = len(body) // AUDIO_BYTES_A_SECOND + 1, 0 if limit else replies
        own = Bounds("", prompt, prompt, limit * replies, unlimited, replies, seconds, tier, region)
        if added := max(kept_tokens, _added_tokens(body)):
            own = replace(own, added_tokens=added)
        others = _other_models(fields)
        return [own, *(replace(own, model=model) for model in others)] if others else [own]

    return worst


def _added_tokens(body: Body) -> int:
    tokens = 0
    for found in _ADDS_INPUT.finditer(body):
        tokens += 2 * _IMAGE_TOKENS if found[1] else _CONTEXT_TOKENS
        if tokens >= _CONTEXT_TOKENS:
            return _CONTEXT_TOKENS
    return _CONTEXT_TOKENS if _ESCAPED_LETTER.search(body) else tokens


def input_only(body: Body) -> list[Bounds]:
    """For embeddings and the like, which write nothing."""
    size = len(body) + 16
    own = Bounds("", size, size, audio_seconds=size // AUDIO_BYTES_A_SECOND + 1)
    return [own, *(Bounds(model, replies=0) for model in _other_models(_decode_fields(body) or {}))]


def images(body: Body) -> list[Bounds]:
    """A picture that is sent in takes some thousands of tokens, however many bytes it has."""
    fields, size = _decode_fields(body) or {}, len(body) + _PREAMBLE_TOKENS
    count = _largest(fields, ["n"]) or 1
    if is_form(body):
        with suppress(BadInput, ValueError):
            count = min(int(text_of(read_form(body).get("n"))), _COUNT_MAX) or 1
        size = 2 * _IMAGE_TOKENS
    return [Bounds("", size, size, count * _IMAGE_TOKENS, replies=count)]


def predictions(body: Body) -> list[Bounds]:
    """Imagen makes four images of each instance, unless it is told otherwise."""
    fields = _decode_fields(body) or {}
    instances = len(_decode_list(fields.get("instances", NULL)) or [NULL])
    count = instances * (
        _largest(fields, ["parameters.sampleCount", "parameters.sample_count"]) or 4
    )
    return [replace(input_only(body)[0], replies=count)]


def speech(body: Body) -> list[Bounds]:
    """A second of speech is about 21 tokens, and no voice says under two characters in it."""
    fields = _decode_fields(body) or {}
    text, speed = value_at(fields, "input"), value_at(fields, "speed")
    is_slow = type(speed) in (int, Decimal) and speed < 1
    tokens = 200 + len(text if isinstance(text, str) else body) * (40 if is_slow else 10)
    return [Bounds("", len(body), len(body), tokens)]


def transcription(body: Body) -> list[Bounds]:
    seconds = wav_seconds(body) or len(body) // AUDIO_BYTES_A_SECOND + 1
    prompt = _PREAMBLE_TOKENS + 25 * seconds
    return [Bounds("", prompt, prompt, 2_000 + 10 * seconds, audio_seconds=seconds)]


def wav_seconds(form: Body) -> int:
    """How long a form's `file` lasts by its size, if it is plain PCM. Otherwise 0."""
    with suppress(BadInput, KeyError, EOFError, RuntimeError, ZeroDivisionError, wave.Error):
        file = read_form(form)["file"]
        with wave.open(head := io.BytesIO(file[:65_536])) as sound:
            a_second: int = sound.getframerate() * sound.getnchannels() * sound.getsampwidth()
            return -(-(len(file) - head.tell()) // a_second)
    return 0


def added_up(calls: Iterable[Bounds]) -> list[Bounds]:
    """For a batch: one for each model, at the batch's tier."""
    sums: dict[tuple[str, str], Bounds] = {}
    for b in calls:
        was = sums.get((b.model, b.region)) or Bounds(b.model, replies=0, tier="batch")
        sums[b.model, b.region] = replace(
            was,
            prompt_tokens=was.prompt_tokens + b.prompt_tokens + b.added_tokens,
            longest_prompt=max(was.longest_prompt, b.longest_prompt + b.added_tokens),
            output_tokens=min(was.output_tokens + b.output_tokens, _COUNT_MAX**2 // 100),
            unlimited=min(was.unlimited + b.unlimited, _COUNT_MAX),
            replies=min(was.replies + b.replies, _COUNT_MAX),
            audio_seconds=was.audio_seconds + b.audio_seconds,
            region=b.region,
        )
    return list(sums.values())


def in_batch(worst: Worst, body: Body) -> list[Bounds]:
    """One request of a batch, which must name its model."""
    if not (model := name_in((_decode_named(body) or _Named()).model)):
        raise BadInput("a request of the batch names no model")
    return [replace(b, model=b.model or model) for b in worst(body) or ()]


def hides_reasoning(model: str) -> bool:
    """Whether it can be billed for output that its reply does not show."""
    return _HIDES_REASONING.search(model.lower()) is not None


def value_at(fields: dict[str, Raw], path: str) -> Any:
    name, _, rest = path.partition(".")
    if (raw := fields.get(name)) is None:
        return None
    return at(_decode_value(raw), *rest.split(".")) if rest else _decode_value(raw)


def _other_models(fields: dict[str, Raw]) -> list[str]:
    """Those of a router's list, of fallbacks, of tools, and of the requests inside this one."""
    if fields.keys().isdisjoint(("models", "fallbacks", "tools", "requests")):
        return []
    named = [*items(value_at(fields, "models"))]
    for name in ("fallbacks", "tools", "requests"):
        for item in (name in fields and _decode_list(fields[name])) or ():
            named.append(found.model if (found := _decode_named(item)) else _decode_value(item))
    models = (name_in(each).removeprefix("models/") for each in named)
    return list(dict.fromkeys(filter(None, models)))


def _largest(fields: dict[str, Raw], paths: Iterable[str]) -> int:
    largest = 0
    for path in paths:
        if type(number := value_at(fields, path)) in (int, Decimal) and number > largest:
            largest = int(min(number, _COUNT_MAX))
    return largest


def _is_number(raw: Raw) -> bool:
    """A list of numbers is one prompt, in tokens."""
    return bytes(memoryview(raw)[:1]).isdigit()

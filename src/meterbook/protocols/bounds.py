"""What a request says about the most that it can cost. One reader serves every protocol."""

from typing import Any, NamedTuple

from msgspec import Struct, field

from meterbook.protocols.lenient import lenient_decoder, name_in
from meterbook.protocols.request import Body


class Bounds(NamedTuple):
    # For each reply. It is 0 if the request sets no limit.
    output_tokens: int = 0
    replies: int = 1
    tier: str = ""
    region: str = ""


class _Request(Struct):
    max_tokens: Any = None
    max_completion_tokens: Any = None
    max_output_tokens: Any = None
    n: Any = None
    best_of: Any = None
    service_tier: Any = None
    speed: Any = None
    inference_geo: Any = None
    generation_config: Any = None
    gemini: Any = field(default=None, name="generationConfig")
    bedrock: Any = field(default=None, name="inferenceConfig")


_decode = lenient_decoder(_Request)


def read_bounds(body: Body) -> Bounds:
    if (r := _decode(body)) is None:
        return Bounds()
    limits, counts = [r.max_tokens, r.max_completion_tokens, r.max_output_tokens], [r.n, r.best_of]
    if isinstance(inner := r.gemini or r.generation_config or r.bedrock, dict):
        limits += map(inner.get, ("maxOutputTokens", "max_output_tokens", "maxTokens"))
        counts += map(inner.get, ("candidateCount", "candidate_count"))
    tier = "fast" if r.speed == "fast" else name_in(r.service_tier)
    return Bounds(
        _largest(limits), _largest(counts) or 1, tier, "us" if r.inference_geo == "us" else ""
    )


def _largest(numbers: list[Any]) -> int:
    return max([min(n, 10**10) for n in numbers if isinstance(n, int) and n > 0], default=0)

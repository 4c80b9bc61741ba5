"""The most that a call can cost: before it goes out, and after it has ended with no usage. Pure."""

from typing import NamedTuple

from meterbook.core.money import AMOUNT_MICROS_MAX
from meterbook.protocols.bounds import Bounds
from meterbook.proxy.admission.rules import Dearest, worst_micros
from meterbook.proxy.attempt import Attempt


class Part(NamedTuple):
    """What a call can use of one model, and at what rates."""

    model: str
    bounds: Bounds
    bands: list[Dearest]


def reservation_micros(parts: list[Part]) -> int:
    return min(sum([worst_micros(p.bands, p.bounds, p.model) for p in parts]), AMOUNT_MICROS_MAX)


def hold_micros(parts: list[Part], attempt: Attempt) -> int:
    """What may be billed beyond the usage that was reported, by all that was seen of the reply."""
    if attempt.is_refused:
        return 0
    if (tap := attempt.tap) is None:
        return reservation_micros(parts)
    reader = tap.reader
    usage = None if reader.usage is None or reader.usage.is_empty else reader.usage
    if reader.is_final if usage else reader.error_code and not reader.has_output:
        return 0
    narrowed, shown = [], tap.most_output_tokens()
    for model, bounds, bands in parts:
        output = bounds.output_at_most(model)
        output = output if shown is None else min(output, shown)
        if usage and not bounds.model:
            bounds = bounds._replace(prompt_tokens=0, audio_seconds=0)
            output = max(0, output - usage.output_tokens)
        narrowed.append(Part(model, bounds._replace(output_tokens=output, unlimited=0), bands))
    return reservation_micros(narrowed)

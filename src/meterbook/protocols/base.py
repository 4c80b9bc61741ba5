"""What every reader has in common. Vendors put anything anywhere, so nothing is assumed."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from meterbook.core.events.event import COUNT_MAX
from meterbook.core.text import clean_name, without_half_pairs, without_non_numbers

Shape = TypeVar("Shape")

_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)


class Counts(Struct, kw_only=True):
    """Fields of a usage event, counted as the provider counts them."""

    input_includes_cache: bool
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_creation_1h_input_tokens: int = 0
    reasoning_tokens: int = 0
    web_search_requests: int = 0
    billable_amount: Decimal | None = None


class _Failure(Struct):
    error: Any = None


class Reader:
    """Takes a reply's JSON documents one by one. By itself it reads only an error's code."""

    def __init__(self) -> None:
        self.model = ""
        self.tier = ""
        self.counts: Counts | None = None
        self.error_code = ""
        self.has_output = False
        # Whether the reply has said all that it will about its usage.
        self.is_final = False

    def read(self, document: bytes) -> bool:
        """Return whether the document holds the usage and nothing else."""
        if failure := _decode_failure(document):
            self.note_error(failure.error)
        return False

    def is_routine(self, event: bytes) -> bool:
        """Whether a glance shows that an event of a stream has nothing new to read."""
        return False

    def read_cut(self, body: bytes) -> None:
        """Take what can be had from a body that is not SSE, and was cut short."""

    def may_end_here(self, is_framed: bool) -> bool:
        """Whether a stream that ends now is whole. If framed, the upstream meant to end it."""
        return self.is_final

    def other_models(self) -> dict[str, Counts]:
        """Usage in the same reply that has another model's price."""
        return {}

    def note(self, model: object, tier: object) -> None:
        if model and model != self.model:
            self.model = name_in(model) or self.model
        if tier:
            self.tier = name_in(tier) or self.tier

    def note_error(self, error: object) -> None:
        """Only a code is kept: an error's message can quote the prompt or the reply."""
        if error:
            words = [at(error, name) for name in ("code", "status", "type")]
            codes = [word for word in words if isinstance(word, str) and _CODE.fullmatch(word)]
            self.error_code = codes[0] if codes else "error"


def lenient_decoder(shape: type[Shape]) -> Callable[[bytes | msgspec.Raw], Shape | None]:
    """Gives None for what does not fit. Fractions become Decimals, since one may be a cost."""
    decode = msgspec.json.Decoder(shape, float_hook=Decimal).decode

    def decode_or_none(document: bytes | msgspec.Raw) -> Shape | None:
        try:
            try:
                return decode(document)
            except msgspec.ValidationError:
                return None
            except msgspec.DecodeError:
                return decode(without_non_numbers(without_half_pairs(bytes(document))))
        except (ValueError, msgspec.DecodeError, RecursionError):
            return None

    return decode_or_none


_decode_failure = lenient_decoder(_Failure)


def at(value: object, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def count(value: object, *path: str) -> int:
    found = at(value, *path)
    is_number = isinstance(found, int | Decimal) and not isinstance(found, bool)
    return int(found) if is_number and 0 < found <= COUNT_MAX else 0


def items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def name_in(value: object) -> str:
    return clean_name(value) if isinstance(value, str) else ""

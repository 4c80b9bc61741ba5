"""Reads JSON in which any field may be missing or of the wrong type, as vendors' JSON can be."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from meterbook.core.text import clean_name, without_half_pairs, without_non_numbers

Shape = TypeVar("Shape")
Json = bytes | bytearray | msgspec.Raw
NULL = msgspec.Raw(b"null")


def lenient_decoder(shape: type[Shape]) -> Callable[[Json], Shape | None]:
    """Make a decoder that returns None for a document that does not fit `shape`.

    Fractions become Decimals, because one of them may be a cost.
    """
    decode = msgspec.json.Decoder(shape, float_hook=Decimal).decode

    def decode_or_none(document: Json) -> Shape | None:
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


def at(value: object, *path: str) -> Any:
    """The value at this path through nested objects, or None."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def name_in(value: object) -> str:
    return clean_name(value) if isinstance(value, str) else ""

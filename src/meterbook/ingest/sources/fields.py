"""What the sources share in turning an outside record into an event's fields."""

import re
from collections.abc import Callable, Iterable
from hashlib import sha256
from itertools import islice
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Raw

from meterbook.core.errors import BadInput
from meterbook.core.events.decoding import explain
from meterbook.core.events.event import COUNT_MAX
from meterbook.core.tags import TAG_NAME, TAGS_MAX, tag_name
from meterbook.core.text import clean_name, without_half_pairs

Shape = TypeVar("Shape")
Tokens = Annotated[int, Meta(ge=0, le=COUNT_MAX)] | None


def derived_id(source: str, *content: object) -> str:
    """An event id made from content.

    Neither this recipe nor what a source passes to it may change, or every old call would be booked
    a second time.
    """
    return f"{source}-{sha256(msgspec.json.encode(content)).hexdigest()[:32]}"


def is_key_id(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{64}", text) is not None


def name(text: str | None) -> str | None:
    return clean_name(text or "") or None


def status_code(given: str | int | None) -> int | None:
    return int(given) if given and re.fullmatch("[1-9][0-9][0-9]", str(given)) else None


def reader_of(shape: type[Shape]) -> Callable[[bytes | Raw], Shape]:
    """Gives a function that decodes one record, and whose failures name the field at fault."""
    # A file that has been through other tools may have 100.0 or "100" for 100.
    decode = msgspec.json.Decoder(shape, strict=False).decode

    def read(record: bytes | Raw) -> Shape:
        try:
            try:
                return decode(record)
            except msgspec.DecodeError:
                return decode(without_half_pairs(bytes(record)))
        except msgspec.ValidationError as error:
            raise BadInput(explain(error)) from None
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            raise BadInput("is not JSON in UTF-8", "INVALID_JSON") from None

    return read


def usable_tags(pairs: Iterable[tuple[str, str]]) -> dict[str, str] | None:
    """Those of a source's pairs that can be tags, up to the limit. A name is put in lower case."""
    named = ((tag_name(n), clean_name(v.strip())) for n, v in pairs)
    usable = ((n, value) for n, value in named if value and TAG_NAME.fullmatch(n))
    return dict(islice(usable, TAGS_MAX)) or None

"""Rules for the text that senders and callers supply."""

import re
from typing import Annotated

from msgspec import Meta

from meterbook.core.errors import BadInput

NAME_LENGTH_MAX = 255
MESSAGE_LENGTH_MAX = 1_024

Name = Annotated[str, Meta(max_length=NAME_LENGTH_MAX)]
Id = Annotated[str, Meta(min_length=1, max_length=NAME_LENGTH_MAX)]

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_ESCAPE = re.compile(
    rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F][0-9a-fA-F]{2}))"
)
_NON_NUMBER = re.compile(rb"(?<=[:,\[\s])(?:-?Infinity|NaN)(?=\s*[,\]}])")
_SECRET = re.compile(
    r"""
      (?<![A-Za-z0-9]) (?:sk-|gsk_|xai-|hf_|mbk_|aikey_|AIza|ya29\.|eyJ) [\w.*-]{12,}
    | (?<![A-Za-z0-9]) mb-[A-Za-z0-9]{40,}
    | (?<=[Bb]earer\ ) [\w.~+/=-]{12,}
    | (?:(?<=[?&_-]key=)|(?<=apikey=)|(?<=token=)|(?<=password=)) [^\s&"']+
    | (?<=://) [^\s/@]+ (?=@)
    """,
    re.VERBOSE | re.ASCII,
)


def decode_text(content: bytes | str, where: str) -> str:
    """Strictly, for a file or for a cell with its bad bytes escaped. A NUL is a sign of UTF-16."""
    text = content if isinstance(content, str) else content.decode("utf-8-sig", "surrogateescape")
    if not is_storable(text):
        raise BadInput(f"{where}: is not UTF-8 text; save the file with that encoding")
    return text


def is_storable(text: str) -> bool:
    """Whether both databases can hold it."""
    return _UNSTORABLE.search(text) is None


def check_storable(field: str, value: object) -> None:
    if isinstance(value, str) and not is_storable(value):
        raise BadInput(f"{field}: holds a NUL or a broken character")


def check_name(field: str, value: str) -> str:
    if len(value) > NAME_LENGTH_MAX:
        raise BadInput(f"{field}: is longer than {NAME_LENGTH_MAX} characters")
    check_storable(field, value)
    return value


def without_half_pairs(json: bytes) -> bytes:
    """JSON with each lone surrogate, which the decoder refuses, replaced by a NUL."""
    if b"\\ud" not in json and b"\\uD" not in json:
        return json
    return _ESCAPE.sub(lambda found: rb"\u0000" if found[1] else found[0], json)


def without_non_numbers(json: bytes) -> bytes:
    """JSON with the NaN and Infinity that Python writes replaced by null."""
    if b"NaN" not in json and b"Infinity" not in json:
        return json
    return _NON_NUMBER.sub(b"null", json)


def clean_name(text: str) -> str:
    """A name that the collector will accept, for a sender that must not lose the event."""
    text = text[:NAME_LENGTH_MAX]
    return text if text.isprintable() else _CONTROL.sub("", text)


def redact(text: str) -> str:
    """Hide whatever is shaped like a key or a password."""
    return _SECRET.sub("[redacted]", text)


def clean_message(text: str, length_max: int = MESSAGE_LENGTH_MAX) -> str:
    """Diagnostic text made fit to keep: redacted, free of control characters, and cut."""
    return redact(_CONTROL.sub("", text[: 2 * length_max]))[:length_max]


def describe(error: BaseException) -> str:
    """One redacted line. Later lines of a database's message can quote the row."""
    cause = getattr(error, "orig", None) or error
    first_line = str(cause).strip().partition("\n")[0]
    return clean_message(f"{type(cause).__name__}: {first_line}")

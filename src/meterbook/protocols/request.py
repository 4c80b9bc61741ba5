"""What metering needs to know from a request's body."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct

from meterbook.protocols.lenient import lenient_decoder, name_in

Body = bytes | bytearray

_MODEL_IN_FORM = re.compile(
    rb'\nContent-Disposition: *form-data; *name="?model"?\r\n'
    rb"(?:[^\r]{1,200}\r\n)*\r\n([^\r]{1,255})",
    re.IGNORECASE,
)


class RequestFields(NamedTuple):
    model: str = ""
    tier: str = ""
    is_background: bool = False
    # It asks for no output, and only prepares a socket for the next request.
    is_warm_up: bool = False
    # What the request chooses that changes the rates, and that the reply does not repeat.
    price_context: tuple[tuple[str, str], ...] = ()
    # The length of a text that is billed by the character.
    characters: int = 0
    # Set if the reply would have no usage. It returns a body that asks for the usage.
    ask_for_usage: Callable[[Body], Body] | None = None


class _Request(Struct):
    model: Any = None


_decode_request = lenient_decoder(_Request)


def read_model(body: Body) -> RequestFields:
    """The body is JSON or a multipart form."""
    if body.startswith(b"--"):
        found = _MODEL_IN_FORM.search(body)
        return RequestFields(name_in(found and found[1].decode(errors="replace")))
    return RequestFields(name_in((_decode_request(body) or _Request()).model))

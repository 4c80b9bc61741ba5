"""What metering needs to know from a request's body."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from meterbook.core.errors import BadInput
from meterbook.protocols.body import Body, is_form, read_form, text_of
from meterbook.protocols.bounds import Bounds
from meterbook.protocols.lenient import lenient_decoder, name_in


class RequestFields(Struct, frozen=True):
    model: str = ""
    tier: str = ""
    is_background: bool = False
    # It asks for no output, and only prepares a socket for the next request.
    is_warm_up: bool = False
    # What the request chooses that changes the rates, and that the reply does not repeat.
    price_context: tuple[tuple[str, str], ...] = ()
    # What is billed by a quantity that the request itself shows: characters, or seconds of sound.
    quantity: int = 0
    # Set if the reply would have no usage. It returns a body that asks for the usage.
    ask_for_usage: Callable[[Body], Body] | None = None
    # The provider is told to keep no copy of the reply.
    is_unstored: bool = False
    # The ids of the stored files that it puts to use.
    files: tuple[str, ...] = ()
    # For a batch: the path that its requests go to.
    batch_path: str = ""
    # For a file of a batch's requests: the most that they can use.
    batch_bounds: list[Bounds] | None = None


class _Request(Struct):
    model: Any = None


_decode_request = lenient_decoder(_Request)


def read_model(body: Body) -> RequestFields:
    """The body is JSON or a multipart form."""
    if is_form(body):
        with suppress(BadInput):
            return RequestFields(text_of(read_form(body).get("model")))
    return RequestFields(name_in((_decode_request(body) or _Request()).model))

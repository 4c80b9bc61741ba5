"""Calls a JSON API with a secret."""

from collections.abc import Mapping
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

from meterbook.core.errors import BadInput, Unavailable
from meterbook.core.text import describe

_TIMEOUT_SECONDS = 120
_ANSWER_BYTES_MAX = 64 * 2**20


class Answer(NamedTuple):
    status: int
    body: bytes


class _NoRedirects(HTTPRedirectHandler):
    """The secret would go along, to whichever host is named."""

    def redirect_request(self, *_: Any) -> None:
        return None


def fetch(
    url: str,
    headers: Mapping[str, str],
    body: bytes | None = None,
    seconds: float = _TIMEOUT_SECONDS,
) -> Answer:
    """With a body, it is a POST."""
    if not url.startswith(("http://", "https://")):
        raise BadInput("the address must begin with http:// or https://")
    request = Request(
        url, body, {"Content-Type": "application/json", "User-Agent": "meterbook", **headers}
    )
    try:
        with build_opener(_NoRedirects).open(request, timeout=seconds) as answer:
            return Answer(answer.status, answer.read(_ANSWER_BYTES_MAX))
    except HTTPError as error:
        with error:
            return Answer(error.code, error.read(2**16))
    except (OSError, HTTPException) as error:
        raise Unavailable(f"{request.host} cannot be reached: {describe(error)}") from None
    except ValueError:
        raise BadInput("the key or token cannot be sent in a header") from None

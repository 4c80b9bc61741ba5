"""The API of a server, as a command calls it with `--to`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeVar

import msgspec

from meterbook.core import errors
from meterbook.core.text import clean_message

if TYPE_CHECKING:
    from meterbook.transport.fetching import Streamed

Answer = TypeVar("Answer")

# Erasing a person, or writing a year as Parquet, is silent for a long time.
_SILENCE_SECONDS_MAX = 3_600
_ERRORS = {400: errors.BadInput, 403: errors.Forbidden, 404: errors.NotFound, 409: errors.Conflict}
_HINT = "is --to the address of a Meterbook server?"


class Remote:
    def __init__(self, url: str, token: str) -> None:
        self.url, self._headers = url.rstrip("/"), {"Authorization": f"Bearer {token}"}

    def post(self, path: str, body: object, answer_type: type[Answer]) -> Answer:
        return decoded(self.send("POST", path, msgspec.json.encode(body)).chunks, answer_type)

    def send(self, method: str, path: str, body: bytes | None) -> "Streamed":
        """Raise what the server refuses, or return its answer as it comes."""
        from urllib3 import PoolManager, Timeout

        from meterbook.transport.fetching import stream

        direct, patience = PoolManager(), Timeout(connect=10, read=_SILENCE_SECONDS_MAX)
        answer = stream(method, self.url + path, self._headers, body, patience, direct)
        # Whatever else answers at that address, such as a sign-in page, must not pass for a file.
        is_page = "html" in answer.headers.get("content-type", "")
        if answer.status == 204 or (answer.status == 200 and not is_page):
            return answer
        try:
            cause = clean_message(str(msgspec.json.decode(b"".join(answer.chunks))["message"]))
        except (ValueError, KeyError, TypeError, msgspec.DecodeError):
            cause = _HINT
        kind = _ERRORS.get(answer.status, errors.Unavailable)
        raise kind(f"the server answered {answer.status}: {cause}")


def decoded(chunks: Iterator[bytes], answer_type: type[Answer]) -> Answer:
    try:
        return msgspec.json.decode(b"".join(chunks) or b"null", type=answer_type)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise errors.Unavailable(f"the answer cannot be read; {_HINT} Of this release?") from None

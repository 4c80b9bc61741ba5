"""Turns results and failures into HTTP responses."""

import logging
from collections.abc import AsyncIterator
from urllib.parse import quote

import anyio
import msgspec
from msgspec import Struct
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from meterbook.core import errors
from meterbook.reports.exports.formats import NEXT_SEQ, File

STATUSES: dict[type[Exception], int] = {
    errors.BadInput: 400,
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.Unavailable: 503,
}
_LINGER_SECONDS = 5
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "60"},
    503: {"Retry-After": "5"},
}

_log = logging.getLogger(__name__)


class ErrorBody(Struct):
    code: str
    message: str


class Lingering(Response):
    """An answer sent before the request's body is in, which then lets the rest of it arrive.

    Closing on unread bytes resets the connection. The sender would never see the answer, and
    would take a refusal for a network fault, to be retried for ever.
    """

    def __init__(self, answer: Response) -> None:
        super().__init__(answer.body, answer.status_code, answer.headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"status": self.status_code, "headers": self.raw_headers}
        await send({"type": "http.response.start", **start})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with anyio.move_on_after(_LINGER_SECONDS):
            while (await receive()).get("more_body"):
                pass
        await send({"type": "http.response.body"})


def json_response(content: object, status: int = 200) -> Response:
    if content is None:
        return Response(status_code=204)
    headers = _HEADERS | _HEADERS_BY_STATUS.get(status, {})
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def file_response(file: File, limiter: anyio.CapacityLimiter) -> Response:
    """The first chunk is made here, while a failure can still have its own status."""
    first = next(file.chunks, b"")

    async def chunks() -> AsyncIterator[bytes]:
        chunk = first
        while chunk:
            yield chunk
            chunk = await anyio.to_thread.run_sync(lambda: next(file.chunks, b""), limiter=limiter)

    download = {"Content-Disposition": _attachment(file.name)} if file.name else {}
    download |= {NEXT_SEQ: file.next_seq} if file.next_seq else {}
    return StreamingResponse(chunks(), headers=_HEADERS | download, media_type=file.media_type)


def error_response(error: Exception, path: str) -> Response:
    if not isinstance(error, errors.MeterbookError):
        _log.error("a request failed", extra={"path": path}, exc_info=error)
        return json_response(ErrorBody("INTERNAL", "an internal error; the log has it"), 500)
    message = str(error)
    if isinstance(error, errors.Unavailable):
        # The cause can name the database's host and user, which are the operator's business.
        _log.error("storage is unavailable", extra={"path": path, "cause": message})
        message = message.partition(":")[0]
    status = 429 if isinstance(error, errors.TooManyAttempts) else STATUSES[type(error)]
    return json_response(ErrorBody(error.code, message), status)


def _attachment(name: str) -> str:
    """A name that is not ASCII is also given in UTF-8, which browsers prefer."""
    escaped = quote(name)
    header = f'attachment; filename="{escaped.replace("%", "")}"'
    return header if escaped == name else f"{header}; filename*=UTF-8''{escaped}"

"""The proxy's own errors, each in the shape that the caller's SDK expects."""

import msgspec
from aiohttp import web

from meterbook.protocols.protocol import Refusal
from meterbook.protocols.registry import PROTOCOLS
from meterbook.proxy.aws_signing import NotSigned

# Every SDK can find the message in this protocol's errors, so it serves when none is known.
_MOST_READABLE = "anthropic"
_RETRY_AFTER_SECONDS = 2

UNKNOWN_KEY = Refusal(401, "invalid_api_key", "the key is missing or unknown")
BAD_PATH = Refusal(400, "invalid_request", "a path may not have . or .. in it")
BODY_STALLED = Refusal(408, "request_timeout", "the request's body stopped arriving")
WEBSOCKET = Refusal(
    426, "websocket_refused", "this WebSocket cannot be metered, so it is not relayed; use HTTP"
)
BAD_HANDSHAKE = Refusal(400, "invalid_request", "the WebSocket's handshake is not valid")
NOT_SIGNED_FOR = Refusal(
    401, "invalid_api_key", "with no `keys` in its file, it signs calls only for its own machine"
)
MEMORY_FULL = Refusal(
    503, "proxy_overloaded", "other large calls fill the memory for bodies; try again shortly"
)


def unknown_upstream(known: list[str]) -> Refusal:
    message = f"the path must begin with an upstream's name: /{', /'.join(known)}"
    return Refusal(404, "unknown_upstream", message)


def bad_tags(cause: Exception) -> Refusal:
    return Refusal(400, "invalid_request", f"X-Meterbook-Tags: {cause}")


def too_large(bytes_max: int) -> Refusal:
    message = f"a request's body is at most {bytes_max // 2**20} MiB"
    return Refusal(413, "request_too_large", message)


def upstream_failed(name: str, error: Exception) -> Refusal:
    if isinstance(error, TimeoutError):
        return Refusal(504, "timeout", f"{name} did not answer in time")
    if isinstance(error, NotSigned):
        return Refusal(502, "not_signed", f"the call to {name} could not be signed: {error}")
    return Refusal(502, "connection_error", f"{name} could not be reached")


def response_for(refusal: Refusal, protocol: str | None) -> web.Response:
    signed = refusal._replace(message=f"Meterbook proxy: {refusal.message}")
    return web.Response(
        status=refusal.status,
        body=msgspec.json.encode(PROTOCOLS[protocol or _MOST_READABLE].error_body(signed)),
        content_type="application/json",
        headers={"Retry-After": str(_RETRY_AFTER_SECONDS)} if refusal.status == 503 else None,
    )

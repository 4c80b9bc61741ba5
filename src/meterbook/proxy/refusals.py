"""The proxy's own errors, each in the shape that the caller's SDK expects."""

import msgspec
from aiohttp import web

# Our code, Anthropic's type and Google's status.
_WORDS = {
    400: ("invalid_request", "invalid_request_error", "INVALID_ARGUMENT"),
    401: ("invalid_api_key", "authentication_error", "UNAUTHENTICATED"),
    404: ("unknown_upstream", "not_found_error", "NOT_FOUND"),
    413: ("request_too_large", "request_too_large", "INVALID_ARGUMENT"),
    426: ("websocket_refused", "invalid_request_error", "UNIMPLEMENTED"),
    502: ("connection_error", "api_error", "UNAVAILABLE"),
    504: ("timeout", "timeout_error", "DEADLINE_EXCEEDED"),
}


def code_of(status: int) -> str:
    return _WORDS[status][0]


def refusal(protocol: str | None, status: int, problem: str) -> web.Response:
    """With no protocol to go by, Anthropic's shape, from which every SDK can read the message."""
    code, anthropic_type, google_status = _WORDS[status]
    message = f"Meterbook proxy: {problem}"
    body: dict[str, object]
    if protocol == "openai":
        kind = "server_error" if status >= 500 else "invalid_request_error"
        body = {"error": {"message": message, "type": kind, "param": None, "code": code}}
    elif protocol == "gemini":
        body = {"error": {"code": status, "message": message, "status": google_status}}
    else:
        body = {"type": "error", "error": {"type": anthropic_type, "message": message}}
    return web.Response(
        status=status, body=msgspec.json.encode(body), content_type="application/json"
    )

"""Anthropic's Messages API, at Anthropic and on Vertex."""

from meterbook.protocols.anthropic.batches import BatchReader, ResultsReader, relink
from meterbook.protocols.anthropic.messages import MessagesReader
from meterbook.protocols.protocol import MODEL_AND_FILE_PATHS, Protocol, Refusal, Route

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


def _error_body(refusal: Refusal) -> object:
    usual = "api_error" if refusal.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(refusal.status, usual)
    return {"type": "error", "error": {"type": kind, "message": refusal.message}}


PROTOCOL = Protocol(
    name="anthropic",
    routes=(
        Route("/v1/messages", MessagesReader, generates=True),
        Route("/messages|rawpredict", MessagesReader, generates=True, is_ambiguous=True),
        Route("/messages/batches", BatchReader, relink=relink),
        Route("/messages/batches/[^/]+/results", ResultsReader, method="GET", is_repeat=True),
        Route(
            "/messages/batches(?:/[^/]+(?:/cancel)?)?",
            BatchReader,
            method=None,
            is_repeat=True,
            relink=relink,
        ),
    ),
    free_paths=(*MODEL_AND_FILE_PATHS, "/messages/count_tokens"),
    path_marks=("/messages",),
    auth_headers=("x-api-key", "authorization"),
    subscription_key_prefixes=("sk-ant-oat",),
    quota_headers=("^anthropic-ratelimit-",),
    error_body=_error_body,
    key_variables=("ANTHROPIC_API_KEY",),
    default_base_url="https://api.anthropic.com",
    sdk_hint="export ANTHROPIC_BASE_URL={url}  # the anthropic SDK and Claude Code",
)

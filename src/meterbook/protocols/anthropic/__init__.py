"""Anthropic's Messages API, at Anthropic and on Vertex."""

from meterbook.protocols.anthropic.batches import BatchReader, ResultsReader, relink, worst_batch
from meterbook.protocols.anthropic.messages import WORST_MESSAGE, MessagesReader
from meterbook.protocols.anthropic.usage import parse_usage
from meterbook.protocols.objects import ObjectReader, read_nothing
from meterbook.protocols.protocol import Protocol, Refusal, Route, closed

_ROUTES = (
    Route("GET", "/models(/{name})?", "free"),
    Route("POST", "/(messages/count_tokens|models/count-tokens:rawPredict)", "free"),
    Route("POST", "/v1/messages", "metered", MessagesReader, worst=WORST_MESSAGE, generates=True),
    Route(
        "POST",
        "/messages",
        "metered",
        MessagesReader,
        worst=WORST_MESSAGE,
        generates=True,
        is_ambiguous=True,
    ),
    Route(
        "POST",
        "(/models/{model}|/{id}):(rawPredict|streamRawPredict)",
        "metered",
        MessagesReader,
        worst=WORST_MESSAGE,
        model_in="path",
        generates=True,
        is_ambiguous=True,
    ),
    Route(
        "POST",
        "/messages/batches",
        "metered",
        BatchReader,
        read_nothing,
        worst_batch,
        makes="batch",
        relink=relink,
    ),
    Route(
        "GET",
        "/messages/batches",
        "object",
        BatchReader,
        is_repeat=True,
        lists="batch",
        relink=relink,
    ),
    Route("GET", "/messages/batches/{batch}/results", "object", ResultsReader, is_repeat=True),
    Route(
        "GET POST DELETE",
        "/messages/batches/{batch}(/cancel)?",
        "object",
        BatchReader,
        is_repeat=True,
        relink=relink,
    ),
    Route("POST", "/files", "object", ObjectReader, read_nothing, makes="file"),
    Route("GET", "/files", "object", lists="file"),
    Route("GET DELETE", "/files/{file}(/content)?", "object"),
    # Administration, and whatever hands out a credential.
    closed("organizations", "compliance", "user_profiles", "tunnels", "vaults"),
    # Managed agents, whose cost no reply tells, and their stores.
    closed("agents", "sessions", "environments", "memory_stores", "dreams", "skills"),
    closed("v1/deployments", "deployment_runs"),
)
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
    routes=_ROUTES,
    parse_usage=parse_usage,
    after_parameter="after_id",
    path_marks=("/messages",),
    auth_headers=("x-api-key", "authorization"),
    # A token from workload identity federation has the same prefix, and is billed like a key.
    plan_key_prefixes=("sk-ant-oat",),
    plan_headers=("anthropic-ratelimit-unified-",),
    quota_headers=("^anthropic-ratelimit-",),
    error_body=_error_body,
    key_variables=("ANTHROPIC_API_KEY",),
    default_base_url="https://api.anthropic.com",
    sdk_hint="export ANTHROPIC_BASE_URL={url}  # the anthropic SDK and Claude Code",
    other_hints=('createAnthropic({{ baseURL: "{url}/v1" }})  // the Vercel AI SDK',),
)

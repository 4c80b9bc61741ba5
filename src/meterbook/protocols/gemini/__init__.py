"""Google's models, on the Gemini API and on Vertex."""

from meterbook.protocols import bounds
from meterbook.protocols.gemini.content import ContentReader
from meterbook.protocols.gemini.interactions import InteractionReader, read_interaction_request
from meterbook.protocols.gemini.predict import PredictionReader
from meterbook.protocols.gemini.usage import parse_usage_of_sdk
from meterbook.protocols.protocol import Protocol, Refusal, Route, closed

_MODEL = "(/models/{model}|/{id})"
_CONFIGS = ("generationConfig", "generation_config")
_LIMITS = [f"{each}.{n}" for each in _CONFIGS for n in ("maxOutputTokens", "max_output_tokens")]
_COUNTS = [f"{each}.{n}" for each in _CONFIGS for n in ("candidateCount", "candidate_count")]
_WORST_CONTENT = bounds.generation(*_LIMITS, counts=_COUNTS)
_WORST_WRAPPED = bounds.generation(
    *(f"request.{path}" for path in _LIMITS), counts=[f"request.{path}" for path in _COUNTS]
)
_ABOUT_THE_ACCOUNT = (
    "loadCodeAssist|onboardUser|retrieveUserQuota|listExperiments|fetchAdminControls"
    "|recordCodeAssistMetrics|getCodeAssistGlobalUserSetting|setCodeAssistGlobalUserSetting"
)
_WORST_INTERACTION = bounds.generation("generation_config.max_output_tokens")
_ROUTES = (
    # Code Assist, which Gemini CLI calls when it is signed in with Google.
    Route(
        "POST",
        "/v1internal:(generateContent|streamGenerateContent)",
        "metered",
        ContentReader,
        worst=_WORST_WRAPPED,
        generates=True,
    ),
    Route("POST", "/v1internal:countTokens", "free"),
    Route("*", f"/v1internal:({_ABOUT_THE_ACCOUNT})", "shared"),
    Route("GET", "/v1internal/operations/{name}", "shared"),
    Route("GET", "/models(/{id})?", "free"),
    Route("POST", f"{_MODEL}:(countTokens|computeTokens)", "free"),
    Route(
        "POST",
        f"{_MODEL}:(generateContent|streamGenerateContent)",
        "metered",
        ContentReader,
        worst=_WORST_CONTENT,
        model_in="path",
        generates=True,
    ),
    Route(
        "POST",
        f"{_MODEL}:(embedContent|batchEmbedContents)",
        "metered",
        ContentReader,
        worst=bounds.input_only,
        model_in="path",
    ),
    Route(
        "POST",
        f"{_MODEL}:predict",
        "metered",
        PredictionReader,
        worst=bounds.predictions,
        model_in="path",
    ),
    Route(
        "POST",
        "/interactions",
        "metered",
        InteractionReader,
        read_interaction_request,
        _WORST_INTERACTION,
        generates=True,
        makes="response",
    ),
    Route(
        "GET POST DELETE",
        "/interactions/{response}(/cancel)?",
        "object",
        InteractionReader,
        is_repeat=True,
    ),
    # An upload's later parts carry no key, so the proxy cannot tell whose a file is.
    Route("*", "(/upload/v1beta|/upload/v1)?/files(/{id}(:download)?|:register)?", "shared"),
    # Work whose cost no reply tells.
    Route(
        "POST",
        f"{_MODEL}:(predictLongRunning|fetchPredictOperation|batchGenerateContent|asyncBatchEmbedContent)",
        "closed",
        model_in="path",
    ),
    closed("batches", "batchPredictionJobs", "cachedContents", "tuningJobs", "operations"),
    closed("agents", "environments", "triggers", "fileSearchStores", "voices", "upload"),
    Route("*", "/(tunedModels|models)(/{id})?", "closed"),
    # Whatever hands out a credential.
    closed("auth_tokens", "credentials", "webhooks", "interactions/{id}/auth_tokens"),
)
_ERROR_STATUSES = {
    401: "UNAUTHENTICATED",
    402: "FAILED_PRECONDITION",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    426: "UNIMPLEMENTED",
    429: "RESOURCE_EXHAUSTED",
    504: "DEADLINE_EXCEEDED",
}


def _error_body(refusal: Refusal) -> object:
    usual = "UNAVAILABLE" if refusal.status >= 500 else "INVALID_ARGUMENT"
    word = _ERROR_STATUSES.get(refusal.status, usual)
    return {"error": {"code": refusal.status, "message": refusal.message, "status": word}}


PROTOCOL = Protocol(
    name="gemini",
    routes=_ROUTES,
    parse_usage=parse_usage_of_sdk,
    path_marks=("/v1beta", "generateContent", "GenerateContent"),
    context_in_url=(
        ("/locations/global/", "vertex", "global"),
        ("/locations/(?!global/)[^/]+/", "vertex", "regional"),
    ),
    auth_headers=("x-goog-api-key", "authorization"),
    auth_parameters=("key",),
    error_body=_error_body,
    key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    default_base_url="https://generativelanguage.googleapis.com",
    sdk_hint="export GOOGLE_GEMINI_BASE_URL={url}  # the google-genai SDK, and Gemini CLI",
)

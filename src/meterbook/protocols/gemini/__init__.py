"""Google's models, on the Gemini API and on Vertex."""

from meterbook.protocols.gemini.content import ContentReader
from meterbook.protocols.gemini.interactions import InteractionReader, read_interaction_request
from meterbook.protocols.gemini.predict import PredictionReader
from meterbook.protocols.protocol import MODEL_AND_FILE_PATHS, Protocol, Refusal, Route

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
    routes=(
        Route(":generatecontent|:streamgeneratecontent", ContentReader, generates=True),
        Route(":embedcontent|:batchembedcontents", ContentReader),
        Route(":predict", PredictionReader),
        Route("/interactions", InteractionReader, read_interaction_request, generates=True),
        Route("/interactions/[^/]+(?:/cancel)?", InteractionReader, method=None, is_repeat=True),
    ),
    free_paths=(*MODEL_AND_FILE_PATHS, ":counttokens"),
    path_marks=("/v1beta", "generateContent", "GenerateContent"),
    model_in_path=r"/models/([^/:]+):\w+$",
    context_in_url=(
        ("/locations/global/", "vertex", "global"),
        ("/locations/(?!global/)[^/]+/", "vertex", "regional"),
    ),
    auth_headers=("x-goog-api-key", "authorization"),
    auth_parameters=("key",),
    error_body=_error_body,
    key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    default_base_url="https://generativelanguage.googleapis.com",
    sdk_hint="export GOOGLE_GEMINI_BASE_URL={url}  # the google-genai SDK",
)

"""OpenAI's APIs, and the vendors that copy them."""

from meterbook.protocols import bounds
from meterbook.protocols.objects import ObjectReader, read_files_used, read_nothing
from meterbook.protocols.openai.batches import BatchReader, ResultsReader, read_upload
from meterbook.protocols.openai.chat import WORST_CHAT, ChatReader, read_chat_request
from meterbook.protocols.openai.media import (
    ImageReader,
    SpeechReader,
    TranscriptReader,
    UsageReader,
    read_speech_request,
    read_transcript_request,
)
from meterbook.protocols.openai.responses import (
    WORST_RESPONSE,
    ResponsesReader,
    read_responses_request,
)
from meterbook.protocols.openai.sockets import WORST_REALTIME, RealtimeSession, ResponsesSession
from meterbook.protocols.openai.usage import parse_usage
from meterbook.protocols.protocol import WEBSOCKET, Protocol, Refusal, Route, closed

_ROUTES = (
    Route("GET", "/models(/{name})?", "free"),
    Route("POST", "/responses/input_tokens", "free"),
    Route("POST", "/moderations", "free", ChatReader),
    Route(
        "POST",
        "/(chat/)?completions",
        "metered",
        ChatReader,
        read_chat_request,
        WORST_CHAT,
        generates=True,
    ),
    Route("POST", "/embeddings", "metered", ChatReader, worst=bounds.input_only),
    Route(
        "POST",
        "/responses",
        "metered",
        ResponsesReader,
        read_responses_request,
        WORST_RESPONSE,
        generates=True,
        makes="response",
    ),
    Route(
        "POST",
        "/responses/compact",
        "metered",
        ResponsesReader,
        read_responses_request,
        WORST_RESPONSE,
        generates=True,
    ),
    Route(
        WEBSOCKET,
        "/responses",
        "metered",
        worst=WORST_RESPONSE,
        generates=True,
        makes="response",
        session=ResponsesSession,
    ),
    Route(
        WEBSOCKET,
        "/realtime",
        "metered",
        worst=WORST_REALTIME,
        model_in="query",
        generates=True,
        session=RealtimeSession,
    ),
    Route(
        "POST",
        "/images/(generations|edits|variations)",
        "metered",
        ImageReader,
        worst=bounds.images,
    ),
    Route(
        "POST",
        "/audio/(transcriptions|translations)",
        "metered",
        TranscriptReader,
        read_transcript_request,
        bounds.transcription,
    ),
    Route("POST", "/audio/speech", "metered", SpeechReader, read_speech_request, bounds.speech),
    Route("POST", "/batches", "metered", BatchReader, read_files_used, makes="batch"),
    # After OpenAI's decisions come Mistral's, Cohere's and Cloudflare's own APIs.
    Route("POST", "/(decisions|v[12]/chat)", "metered", UsageReader, worst=WORST_CHAT),
    Route("POST", "/(ocr|rerank|v[12]/embed)", "metered", UsageReader, worst=bounds.input_only),
    Route("POST", "/ai/run/{rest}", "metered", UsageReader, worst=WORST_CHAT, model_in="path"),
    Route(
        "GET POST DELETE",
        "/responses/{response}(/cancel|/input_items)?",
        "object",
        ResponsesReader,
        is_repeat=True,
    ),
    Route("GET", "/batches", "object", BatchReader, is_repeat=True, lists="batch"),
    Route("GET POST", "/batches/{batch}(/cancel)?", "object", BatchReader, is_repeat=True),
    Route("POST", "/files", "object", ObjectReader, read_upload, makes="file"),
    Route("GET", "/files", "object", lists="file", list_size=10_000),
    Route("GET DELETE", "/files/{file}", "object"),
    Route("GET", "/files/{file}/content", "object", ResultsReader, is_repeat=True),
    Route("POST", "/uploads", "object", ObjectReader, makes="upload"),
    Route("POST", "/uploads/{upload}/complete", "object", ObjectReader, makes="file"),
    Route("POST", "/uploads/{upload}/(parts|cancel)", "object", read_request=read_nothing),
    Route("POST", "/vector_stores", "object", ObjectReader, read_files_used, makes="vector_store"),
    Route("GET", "/vector_stores", "object", lists="vector_store"),
    Route(
        "GET POST DELETE",
        "/vector_stores/{vector_store}(/search|/(files|file_batches)(/{id}(/content|/cancel|/files)?)?)?",
        "object",
        read_request=read_files_used,
    ),
    Route("POST", "/conversations", "object", ObjectReader, makes="conversation"),
    Route("GET POST DELETE", "/conversations/{conversation}(/items(/{id})?)?", "object"),
    Route("DELETE", "/models/{name}", "shared"),
    # Administration, and whatever hands out a credential.
    closed("organization", "safety", "vaults", "webhook_endpoints", "webhook_event_types"),
    Route("*", "/projects/{id}/(groups|roles|users){...}", "closed", is_ambiguous=True),
    closed("realtime", "live", "chatkit"),
    # Work whose cost no reply tells.
    closed("fine_tuning", "evals", "videos", "agents", "containers", "content_provenance_checks"),
    # Stores that have no owners here.
    closed("assistants", "threads", "skills", "audio/voices", "audio/voice_consents"),
    closed("chat/completions"),
)


def _error_body(refusal: Refusal) -> object:
    kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
    error = {"message": refusal.message, "type": kind, "param": None, "code": refusal.code}
    return {"error": error}


PROTOCOL = Protocol(
    name="openai",
    routes=_ROUTES,
    parse_usage=parse_usage,
    # The hosts that keep data in one region charge more for some models.
    context_in_url=((r"^https://[a-z]{2}\.api\.openai\.com", "region", "data_residency"),),
    auth_headers=("authorization", "api-key"),  # the second is Azure's
    quota_headers=("^x-ratelimit-", "^x-codex-(?:primary|secondary|plan)"),
    error_body=_error_body,
    key_variables=("OPENAI_API_KEY",),
    default_base_url="https://api.openai.com",
    sdk_hint="export OPENAI_BASE_URL={url}/v1  # the openai SDK",
    other_hints=("codex -c openai_base_url={url}/v1  # Codex",),
)

"""OpenAI's APIs, and the vendors that copy them."""

from meterbook.protocols.openai.batches import BatchReader, ResultsReader
from meterbook.protocols.openai.chat import ChatReader, read_chat_request
from meterbook.protocols.openai.media import (
    ImageReader,
    SpeechReader,
    TranscriptReader,
    UsageReader,
    read_speech_request,
)
from meterbook.protocols.openai.responses import ResponsesReader, read_responses_request
from meterbook.protocols.openai.sockets import RealtimeSession, ResponsesSession
from meterbook.protocols.protocol import MODEL_AND_FILE_PATHS, WEBSOCKET, Protocol, Refusal, Route

_BATCHES = "(?<!/messages)/batches"


def _error_body(refusal: Refusal) -> object:
    kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
    error = {"message": refusal.message, "type": kind, "param": None, "code": refusal.code}
    return {"error": error}


PROTOCOL = Protocol(
    name="openai",
    routes=(
        # Fetching or canceling a stored response.
        Route(
            "/responses/(?!compact$|input_tokens$)[^/]+(?:/cancel|/input_items)?",
            ResponsesReader,
            method=None,
            is_repeat=True,
        ),
        Route("/completions", ChatReader, read_chat_request, generates=True),
        Route("/embeddings", ChatReader),
        Route("/responses(?:/compact)?", ResponsesReader, read_responses_request, generates=True),
        Route("/responses", method=WEBSOCKET, session=ResponsesSession, generates=True),
        Route("/realtime", method=WEBSOCKET, session=RealtimeSession, generates=True),
        Route("/images/(?:generations|edits|variations)", ImageReader),
        Route("/audio/(?:transcriptions|translations)", TranscriptReader),
        Route("/audio/speech", SpeechReader, read_speech_request),
        # After OpenAI's decisions come Mistral's, Cohere's and Cloudflare's own APIs.
        Route("/decisions|/ocr|/rerank|/v[12]/(?:chat|embed)|/ai/run/.+", UsageReader),
        Route(_BATCHES, BatchReader),
        Route(f"{_BATCHES}(?:/[^/]+(?:/cancel)?)?", BatchReader, method=None, is_repeat=True),
        Route("/files/[^/]+/content", ResultsReader, method="GET", is_repeat=True),
    ),
    free_paths=(*MODEL_AND_FILE_PATHS, "/responses/input_tokens"),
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

"""Gemini's generateContent and embeddings, on the Gemini API and on Vertex."""

import json
from contextlib import suppress
from typing import Any

from msgspec import Struct, field

from meterbook.protocols.lenient import at, items, lenient_decoder, name_in
from meterbook.protocols.protocol import MODEL_AND_FILE_PATHS, Protocol, Refusal, Route
from meterbook.protocols.reader import Reader
from meterbook.protocols.usage import ReportedUsage, UsageFields

_USAGE_KEY = b'"usageMetadata"'
# These models charge one search fee for a grounded prompt. Later ones charge for each query.
_CHARGED_BY_PROMPT = ("gemini-1", "gemini-2")
_ERROR_STATUSES = {
    401: "UNAUTHENTICATED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    426: "UNIMPLEMENTED",
    504: "DEADLINE_EXCEEDED",
}


def parse_usage(usage: object) -> ReportedUsage:
    """Read a `usageMetadata`. It counts tool-use prompts and thinking apart, so we add them in."""
    fields = UsageFields(usage)
    thoughts = fields.count("thoughtsTokenCount")
    return ReportedUsage(
        input_includes_cache=True,
        input_tokens=fields.count("promptTokenCount") + fields.count("toolUsePromptTokenCount"),
        output_tokens=fields.count("candidatesTokenCount") + thoughts,
        reasoning_tokens=thoughts,
        cache_read_input_tokens=fields.count("cachedContentTokenCount"),
        tier=name_in(at(usage, "serviceTier") or at(usage, "trafficType")),
        malformed=fields.malformed,
    )


class _Candidate(Struct, rename="camel"):
    finish_reason: Any = None
    grounding_metadata: Any = None


class _Chunk(Struct, rename="camel"):
    candidates: list[_Candidate] | None = field(default_factory=list)
    model_version: Any = None
    usage_metadata: Any = None
    error: Any = None


_decode_chunk = lenient_decoder(_Chunk)
_decode_array = lenient_decoder(list[_Chunk])


class ContentReader(Reader):
    """The last usage object that has counts replaces all before it.

    They cannot be merged, because in a stream a count can fall and a field can vanish.
    """

    needs_whole_body = True

    def __init__(self) -> None:
        super().__init__()
        self._queries: set[str] = set()

    def read(self, document: bytes) -> bool:
        # Without `alt=sse`, a stream is one JSON array.
        chunks = _decode_array(document) if document[:1] == b"[" else [_decode_chunk(document)]
        for chunk in [each for each in chunks or () if isinstance(each, _Chunk)]:
            self.note(chunk.model_version, None)
            self.note_error(chunk.error)
            for candidate in chunk.candidates or ():
                self.has_output = True
                self.is_final = self.is_final or bool(candidate.finish_reason)
                queries = items(at(candidate.grounding_metadata, "webSearchQueries"))
                self._queries.update(query for query in queries if query and isinstance(query, str))
            self._read_usage(chunk.usage_metadata)
        return False

    def read_incomplete(self, body: bytes) -> None:
        """Take the last usage object, or the one before it if the cut went through the last."""
        place = len(body)
        for _ in range(2):
            if (place := body.rfind(_USAGE_KEY, 0, place)) < 0:
                return
            rest = body[place + len(_USAGE_KEY) :].lstrip(b": \r\n").decode(errors="replace")
            with suppress(ValueError, RecursionError):
                self._read_usage(json.JSONDecoder().raw_decode(rest)[0])
                return

    def may_end_here(self, is_framed: bool) -> bool:
        """Gemini sends no closing event, and gives no finish reason when it blocks a prompt."""
        return self.is_final or is_framed or not self.has_output

    def _read_usage(self, metadata: object) -> None:
        usage = parse_usage(metadata)
        self.note(None, usage.tier)
        if usage.input_tokens or usage.output_tokens:
            self.usage = usage
        if self.usage and self._queries:
            by_prompt = self.model.removeprefix("models/").startswith(_CHARGED_BY_PROMPT)
            self.usage.web_search_requests = 1 if by_prompt else len(self._queries)


def _error_body(refusal: Refusal) -> object:
    usual = "UNAVAILABLE" if refusal.status >= 500 else "INVALID_ARGUMENT"
    word = _ERROR_STATUSES.get(refusal.status, usual)
    return {"error": {"code": refusal.status, "message": refusal.message, "status": word}}


PROTOCOL = Protocol(
    name="gemini",
    routes=(
        Route(":generatecontent|:streamgeneratecontent", ContentReader, generates=True),
        Route(":embedcontent|:batchembedcontents", ContentReader),
    ),
    free_paths=(*MODEL_AND_FILE_PATHS, ":counttokens"),
    path_marks=("/v1beta", "generateContent", "GenerateContent"),
    model_in_path=r"/models/([^/:]+):\w+$",
    auth_headers=("x-goog-api-key", "authorization"),
    auth_parameters=("key",),
    error_body=_error_body,
    default_base_url="https://generativelanguage.googleapis.com",
    sdk_hint="export GOOGLE_GEMINI_BASE_URL={url}  # the google-genai SDK",
)

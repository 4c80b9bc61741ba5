"""Gemini's generateContent and embeddings, on the Gemini API and on Vertex."""

import json
from contextlib import suppress
from typing import Any

from msgspec import Struct, field

from meterbook.protocols.base import Counts, Reader, at, count, items, lenient_decoder

_USAGE_KEY = b'"usageMetadata"'
# These are charged once for a grounded prompt; later models, for each query.
_CHARGED_BY_PROMPT = ("gemini-1", "gemini-2")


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


class GeminiReader(Reader):
    """The last usage object that has counts wins, whole: counts can fall, and fields vanish."""

    def __init__(self) -> None:
        super().__init__()
        self._queries: set[str] = set()

    def read(self, document: bytes) -> bool:
        # Without `alt=sse`, a stream is one array.
        chunks = _decode_array(document) if document[:1] == b"[" else [_decode_chunk(document)]
        for chunk in filter(None, chunks or ()):
            self.note(chunk.model_version, None)
            self.note_error(chunk.error)
            for candidate in chunk.candidates or ():
                self.has_output = True
                self.is_final = self.is_final or bool(candidate.finish_reason)
                queries = items(at(candidate.grounding_metadata, "webSearchQueries"))
                self._queries.update(query for query in queries if query and isinstance(query, str))
            self._read_usage(chunk.usage_metadata)
        return False

    def read_cut(self, body: bytes) -> None:
        place = len(body)
        for _ in range(2):  # the last one may itself be cut
            if (place := body.rfind(_USAGE_KEY, 0, place)) < 0:
                return
            rest = body[place + len(_USAGE_KEY) :].lstrip(b": \r\n").decode(errors="replace")
            with suppress(ValueError, RecursionError):
                self._read_usage(json.JSONDecoder().raw_decode(rest)[0])
                return

    def may_end_here(self, is_framed: bool) -> bool:
        """There is no closing event, and a blocked prompt has no finish reason."""
        return self.is_final or is_framed or not self.has_output

    def _read_usage(self, usage: object) -> None:
        self.note(None, at(usage, "serviceTier") or at(usage, "trafficType"))
        prompt = count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount")
        thoughts = count(usage, "thoughtsTokenCount")
        output = count(usage, "candidatesTokenCount") + thoughts
        if prompt or output:
            self.counts = Counts(
                input_includes_cache=True,
                input_tokens=prompt,
                output_tokens=output,
                reasoning_tokens=thoughts,
                cache_read_input_tokens=count(usage, "cachedContentTokenCount"),
            )
        if self.counts and self._queries:
            by_prompt = self.model.removeprefix("models/").startswith(_CHARGED_BY_PROMPT)
            self.counts.web_search_requests = 1 if by_prompt else len(self._queries)

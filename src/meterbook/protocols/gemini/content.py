"""generateContent and embedContent."""

import json
import re
from contextlib import suppress
from typing import Any

from msgspec import Struct, field

from meterbook.protocols.gemini.usage import add_searches, parse_usage
from meterbook.protocols.lenient import at, items, lenient_decoder
from meterbook.protocols.reader import Reader

_USAGE_KEY = b'"usageMetadata"'
_OTHER_TOOL = re.compile(rb'"(?:urlMetadata|executableCode|retrievedContext)"\s*:')


class _Candidate(Struct, rename="camel"):
    finish_reason: Any = None
    grounding_metadata: Any = None


class _Chunk(Struct, rename="camel"):
    candidates: list[_Candidate] | None = field(default_factory=list)
    response_id: Any = None
    model_version: Any = None
    usage_metadata: Any = None
    error: Any = None
    # Code Assist wraps each chunk. Gemini CLI takes the wrapper's id for the reply's.
    response: "_Chunk | None" = None
    trace_id: Any = None


_decode_chunk = lenient_decoder(_Chunk)
_decode_array = lenient_decoder(list[_Chunk])


class ContentReader(Reader):
    """The last usage object that has counts replaces all before it.

    They cannot be merged, because in a stream a count can fall and a field can vanish.
    """

    needs_whole_body = True
    _queries: frozenset[str] = frozenset()
    _has_other_tools = False

    def read(self, document: bytes) -> bool:
        # Without `alt=sse`, a stream is one JSON array.
        chunks = _decode_array(document) if document[:1] == b"[" else [_decode_chunk(document)]
        self._has_other_tools = self._has_other_tools or bool(_OTHER_TOOL.search(document))
        for outer in [each for each in chunks or () if isinstance(each, _Chunk)]:
            chunk = outer.response or outer
            self.note(chunk.model_version, None, outer.trace_id or chunk.response_id)
            self.note_error(outer.error or chunk.error)
            for candidate in chunk.candidates or ():
                self.has_output = True
                self.is_final = self.is_final or bool(candidate.finish_reason)
                queries = items(at(candidate.grounding_metadata, "webSearchQueries"))
                self._queries |= {query for query in queries if query and isinstance(query, str)}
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
            add_searches(self.usage, self.model, len(self._queries), self._has_other_tools)

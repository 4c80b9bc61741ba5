"""The Batch API. A batch names the files that hold its results."""

import codecs
import re
from contextlib import suppress
from itertools import chain
from typing import Any

from msgspec import Raw, Struct

from meterbook.core.errors import BadInput
from meterbook.protocols import batches
from meterbook.protocols.body import Body, check_json, read_form, text_of
from meterbook.protocols.bounds import Bounds, added_up, images, in_batch, input_only
from meterbook.protocols.lenient import NULL, at, lenient_decoder, name_in
from meterbook.protocols.openai.chat import WORST_CHAT, ChatReader
from meterbook.protocols.openai.media import ImageReader
from meterbook.protocols.openai.responses import WORST_RESPONSE, ResponsesReader
from meterbook.protocols.reader import Job, Reader, Result
from meterbook.protocols.request import RequestFields

_WORST = {
    **dict.fromkeys(("/chat/completions", "/completions"), WORST_CHAT),
    **dict.fromkeys(("/embeddings", "/moderations"), input_only),
    **dict.fromkeys(("/images/generations", "/images/edits"), images),
    "/responses": WORST_RESPONSE,
}
_LINE = re.compile(rb"\S[^\n]*")
_MODELS_MAX = 100
_ENDINGS = {"completed": "success", "failed": "error", "expired": "error", "cancelled": "canceled"}


class BatchReader(batches.BatchReader):
    def _job_of(self, batch: dict[str, Any]) -> Job:
        files = [name_in(batch.get(name)) for name in ("output_file_id", "error_file_id")]
        ending = _ENDINGS.get(name_in(batch.get("status")), "")
        return Job(name_in(batch["id"]), True, ending, tuple(filter(None, files)))

    @staticmethod
    def results_at(batch_path: str, file_id: str) -> str:
        return f"{batch_path.rpartition('/batches/')[0]}/files/{file_id}/content"


class _Request(Struct):
    url: str
    body: Raw


_decode_request = lenient_decoder(_Request)


def read_upload(form: Body) -> RequestFields:
    """A file of a batch's requests is bounded now, because a batch only names it."""
    with suppress(BadInput, KeyError):
        if text_of((parts := read_form(form)).get("purpose")) == "batch":
            lines = (line[0] for line in _LINE.finditer(parts["file"]))
            bounds = added_up(chain.from_iterable(map(_bounds_of, lines)))
            return RequestFields(batch_bounds=bounds if 0 < len(bounds) <= _MODELS_MAX else None)
    return RequestFields()


def _bounds_of(line: bytes) -> list[Bounds]:
    check_json(line := line.removeprefix(codecs.BOM_UTF8))
    if (request := _decode_request(line)) is None:
        raise BadInput("a line is no request")
    return in_batch(_WORST[request.url.removeprefix("/v1")], bytes(request.body))


class _Reply(Struct):
    status_code: Any = None
    body: Raw = NULL


class _Line(Struct):
    custom_id: str
    response: _Reply | None = None
    error: Any = None


class _Kind(Struct):
    object: Any = None
    output: Raw = Raw()
    data: Raw = Raw()


_decode_line, _decode_kind = lenient_decoder(_Line), lenient_decoder(_Kind)


class ResultsReader(batches.ResultsReader):
    results_path = "/v1/batches"

    def _result_of(self, line: bytes) -> Result | None:
        found = _decode_line(line)
        if found is None or not (found.response or found.error):
            return None
        reply = found.response or _Reply()
        reader = _reader_for(_decode_kind(reply.body) or _Kind())
        reader.read(bytes(reply.body))
        reader.note_error(found.error)
        code = reply.status_code if type(reply.status_code) is int else None
        status = "error" if reader.error_code or (code or 200) >= 300 else "success"
        if at(found.error, "code") == "batch_cancelled":
            status = "canceled"
        return Result(found.custom_id, status, reader, code if code and 0 < code < 600 else None)


def _reader_for(body: _Kind) -> Reader:
    """A line does not say which endpoint answered it."""
    if body.object == "response" or body.output:
        return ResponsesReader()
    return ImageReader() if body.data and body.object != "list" else ChatReader()

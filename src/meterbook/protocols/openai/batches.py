"""The Batch API. A batch names the files that hold its results."""

from typing import Any

from msgspec import Raw, Struct

from meterbook.protocols import batches
from meterbook.protocols.lenient import NULL, at, lenient_decoder, name_in
from meterbook.protocols.openai.chat import ChatReader
from meterbook.protocols.openai.media import ImageReader
from meterbook.protocols.openai.responses import ResponsesReader
from meterbook.protocols.reader import Job, Reader, Result

_ENDINGS = {"completed": "success", "failed": "error", "expired": "error", "cancelled": "canceled"}


class BatchReader(batches.BatchReader):
    def _job_of(self, batch: dict[str, Any]) -> Job:
        files = [name_in(batch.get(name)) for name in ("output_file_id", "error_file_id")]
        ending = _ENDINGS.get(name_in(batch.get("status")), "")
        return Job(name_in(batch["id"]), True, ending, tuple(filter(None, files)))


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
    file_in_path = r"/files/([^/]+)/content"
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

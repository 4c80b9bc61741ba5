"""Message Batches. A batch's results are fetched under its own id."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from meterbook.protocols import batches
from meterbook.protocols.anthropic.messages import MessagesReader
from meterbook.protocols.lenient import NULL, at, lenient_decoder, name_in
from meterbook.protocols.reader import Job, Result

_STATUSES = {"succeeded": "success", "canceled": "canceled"}
_RESULTS_URL = re.compile(rb'("results_url"\s*:\s*)"[^"]*/batches\\?/([\w-]+)\\?/results"')


class BatchReader(batches.BatchReader):
    def _job_of(self, batch: dict[str, Any]) -> Job:
        return Job(name_in(batch["id"]), True, "", (name_in(batch["id"]),))


def relink(called_url: str, reply: bytes) -> bytes:
    """The SDK fetches `results_url` as it stands, which would be from the provider directly."""
    start = called_url[: called_url.lower().rfind("/batches")]

    def own_link(found: re.Match[bytes]) -> bytes:
        return found[1] + msgspec.json.encode(f"{start}/batches/{found[2].decode()}/results")

    return _RESULTS_URL.sub(own_link, reply)


class _Outcome(Struct):
    type: Any = None
    message: Raw = NULL
    error: Any = None


class _Line(Struct):
    custom_id: str
    result: _Outcome


_decode_line = lenient_decoder(_Line)


class ResultsReader(batches.ResultsReader):
    file_in_path = r"/batches/([^/]+)/results"
    results_path = "/v1/messages/batches"

    def _result_of(self, line: bytes) -> Result | None:
        if (found := _decode_line(line)) is None:
            return None
        reader, outcome = MessagesReader(), found.result
        reader.read(bytes(outcome.message))
        reader.note_error(at(outcome.error, "error") or outcome.error)
        return Result(found.custom_id, _STATUSES.get(name_in(outcome.type), "error"), reader)

"""Message Batches. A batch's results are fetched under its own id."""

import re
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
from msgspec import Raw, Struct

from meterbook.core.errors import BadInput
from meterbook.protocols import batches
from meterbook.protocols.anthropic.messages import WORST_MESSAGE, MessagesReader
from meterbook.protocols.body import Body
from meterbook.protocols.bounds import Bounds, added_up, in_batch
from meterbook.protocols.lenient import NULL, at, lenient_decoder, name_in
from meterbook.protocols.reader import Job, Result

_STATUSES = {"succeeded": "success", "canceled": "canceled"}
_RESULTS_URL = re.compile(rb'("results_url"\s*:\s*)"[^"]*/batches\\?/([\w-]+)\\?/results"')


class BatchReader(batches.BatchReader):
    def _job_of(self, batch: dict[str, Any]) -> Job:
        ending = "success" if batch.get("processing_status") == "ended" else ""
        return Job(name_in(batch["id"]), True, ending, (name_in(batch["id"]),))

    @staticmethod
    def results_at(batch_path: str, file_id: str) -> str:
        return f"{batch_path}/results"


class _Request(Struct):
    params: Raw = NULL


class _Requests(Struct):
    requests: list[_Request]


_decode_requests = lenient_decoder(_Requests)


def worst_batch(body: Body) -> list[Bounds] | None:
    with suppress(BadInput):
        if batch := _decode_requests(body):
            each = (in_batch(WORST_MESSAGE, bytes(request.params)) for request in batch.requests)
            return added_up(chain.from_iterable(each))
    return None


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
    results_path = "/v1/messages/batches"

    def _result_of(self, line: bytes) -> Result | None:
        if (found := _decode_line(line)) is None:
            return None
        reader, outcome = MessagesReader(), found.result
        reader.read(bytes(outcome.message))
        reader.note_error(at(outcome.error, "error") or outcome.error)
        return Result(found.custom_id, _STATUSES.get(name_in(outcome.type), "error"), reader)

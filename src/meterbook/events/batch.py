"""The envelope of a batch, and the answer to it."""

import msgspec
from msgspec import Raw, Struct

from meterbook.errors import BadInput
from meterbook.events.decoding import explain
from meterbook.text import without_half_pairs

BATCH_EVENTS_MAX = 5_000
BATCH_BYTES_MAX = 16 * 2**20


class Rejection(Struct):
    index: int
    message: str


class Receipt(Struct):
    accepted: int = 0
    duplicated: int = 0
    rejected: int = 0
    errors: list[Rejection] = []

    def reject(self, index: int, cause: Exception) -> None:
        self.rejected += 1
        self.errors.append(Rejection(index, str(cause)))


class _Envelope(Struct):
    events: list[Raw]


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def split_batch(body: bytes) -> list[Raw]:
    """The batch's events, still undecoded, so that a bad one spoils no other."""
    try:
        # Half a surrogate pair would fail the whole batch. As a NUL it fails only an id.
        events = _decode_envelope(without_half_pairs(body)).events
    except msgspec.DecodeError as error:
        raise BadInput(explain(error), "INVALID_JSON") from None
    except (RecursionError, UnicodeDecodeError):
        raise BadInput("the body is nested too deeply or is not UTF-8", "INVALID_JSON") from None
    if not events:
        raise BadInput("events: the batch is empty", "EMPTY_BATCH")
    if len(events) > BATCH_EVENTS_MAX:
        raise BadInput(f"events: a batch has at most {BATCH_EVENTS_MAX:,}", "BATCH_TOO_LARGE")
    return events

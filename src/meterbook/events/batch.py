"""The envelope of a batch, and the answer to it."""

from functools import cache
from typing import Any

import msgspec
from msgspec import Raw, Struct

from meterbook.errors import BadInput
from meterbook.events.decoding import explain
from meterbook.text import without_half_pairs

BATCH_EVENTS_MAX = 5_000
BATCH_BYTES_MAX = 16 * 2**20
_COMMAS_MAX = 250_000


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


@cache
def _bounded_envelope() -> msgspec.json.Decoder[Any]:
    places = [(f"e{n}", Raw, None) for n in range(BATCH_EVENTS_MAX + 1)]
    events = msgspec.defstruct("Events", places, array_like=True)
    return msgspec.json.Decoder(msgspec.defstruct("Envelope", [("events", events)]))


def _first_events(body: bytes) -> list[Raw]:
    """At most one event too many. A list of millions of tiny items would take gigabytes."""
    events = msgspec.structs.astuple(_bounded_envelope().decode(body).events)
    return [event for event in events if event is not None]


def split_batch(body: bytes) -> list[Raw]:
    """The batch's events, still undecoded, so that a bad one spoils no other."""
    try:
        # Half a surrogate pair would fail the whole batch. As a NUL it fails only an id.
        body = without_half_pairs(body)
        events = (
            _first_events(body) if body.count(b",") > _COMMAS_MAX else _decode_envelope(body).events
        )
    except msgspec.DecodeError as error:
        raise BadInput(explain(error), "INVALID_JSON") from None
    except (RecursionError, UnicodeDecodeError):
        raise BadInput("the body is nested too deeply or is not UTF-8", "INVALID_JSON") from None
    if not events:
        raise BadInput("events: the batch is empty", "EMPTY_BATCH")
    if len(events) > BATCH_EVENTS_MAX:
        raise BadInput(f"events: a batch has at most {BATCH_EVENTS_MAX:,}", "BATCH_TOO_LARGE")
    return events

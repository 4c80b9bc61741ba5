"""The envelope of a batch, and the answer to it."""

from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from meterbook.core.errors import BadInput
from meterbook.core.events.decoding import explain
from meterbook.core.events.event import Sequence
from meterbook.core.text import without_half_pairs

BATCH_EVENTS_MAX = 5_000
BATCH_BYTES_MAX = 16 * 2**20
_COMMAS_MAX = 250_000


class Rejection(Struct):
    index: int
    message: str


class Omission(Struct):
    """Something was left out of an event that is otherwise accepted."""

    index: int
    message: str


class Receipt(Struct):
    """`contiguous_seq` says, for each `source_id`, up to which `source_seq` none is missing."""

    accepted: int = 0
    duplicated: int = 0
    rejected: int = 0
    errors: list[Rejection] = []
    warnings: list[Omission] = []
    contiguous_seq: dict[str, int] | UnsetType = UNSET

    def reject(self, index: int, cause: Exception) -> None:
        self.rejected += 1
        self.errors.append(Rejection(index, str(cause)))


class Batch(NamedTuple):
    """The events are still undecoded, so that a bad one spoils no other."""

    events: list[Raw]
    allocated_seq: int


class _Envelope(Struct):
    events: Raw
    allocated_seq: Sequence | None = None


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode


@cache
def _bounded_decoder() -> msgspec.json.Decoder[Any]:
    places = [(f"e{n}", Raw, None) for n in range(BATCH_EVENTS_MAX + 1)]
    return msgspec.json.Decoder(msgspec.defstruct("Items", places, array_like=True))


def first_items(array: bytes) -> list[Raw]:
    """Decode only enough items to tell whether there are too many.

    A list of millions of tiny items would take gigabytes.
    """
    if array.count(b",") <= _COMMAS_MAX:
        return _decode_items(array)
    items = msgspec.structs.astuple(_bounded_decoder().decode(array))
    return [item for item in items if item is not None]


def split_batch(body: bytes) -> Batch:
    try:
        # Half a surrogate pair would fail the whole batch. Turned into a NUL, it fails at most one
        # event.
        envelope = _decode_envelope(without_half_pairs(body))
        if not (array := bytes(envelope.events)).startswith(b"["):
            raise BadInput("events: must be an array", "INVALID_JSON")
        events = first_items(array)
    except msgspec.DecodeError as error:
        raise BadInput(explain(error), "INVALID_JSON") from None
    except (RecursionError, UnicodeDecodeError):
        raise BadInput("the body is nested too deeply or is not UTF-8", "INVALID_JSON") from None
    if not events:
        raise BadInput("events: the batch is empty", "EMPTY_BATCH")
    if len(events) > BATCH_EVENTS_MAX:
        raise BadInput(f"events: a batch has at most {BATCH_EVENTS_MAX:,}", "BATCH_TOO_LARGE")
    return Batch(events, envelope.allocated_seq or 0)

"""Vertex's `:predict`, for embeddings and Imagen."""

from typing import Any

from msgspec import Struct

from meterbook.protocols.counts import as_number
from meterbook.protocols.lenient import at, items, lenient_decoder
from meterbook.protocols.reader import Reader
from meterbook.protocols.usage import ReportedUsage


class _Reply(Struct):
    predictions: Any = None
    metadata: Any = None
    error: Any = None


_decode_reply = lenient_decoder(_Reply)


class PredictionReader(Reader):
    needs_whole_body = True

    def read(self, document: bytes) -> bool:
        reply = _decode_reply(document) or _Reply()
        self.note_error(reply.error)
        made = items(reply.predictions)
        images = sum(bool(at(each, "bytesBase64Encoded") or at(each, "gcsUri")) for each in made)
        usage = ReportedUsage.of_units(images=images)
        counts = (as_number(at(each, "embeddings", "statistics", "token_count")) for each in made)
        usage.input_tokens = int(sum(filter(None, counts)))
        characters = as_number(at(reply.metadata, "billableCharacterCount"))
        if characters and not usage.input_tokens:
            usage.units["input_characters"] = characters
        if not usage.is_empty:
            self.note_usage(usage)
        return False

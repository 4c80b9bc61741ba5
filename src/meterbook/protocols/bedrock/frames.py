"""AWS's binary event stream. botocore, from the extra `bedrock`, decodes it."""

import base64
from typing import cast

import msgspec
from msgspec import Struct

from meterbook.protocols.lenient import lenient_decoder
from meterbook.protocols.splitting import Splitter

_PRELUDE_BYTES = 12


class _Chunk(Struct):
    bytes: str


_decode_chunk = lenient_decoder(_Chunk)


class FrameSplitter(Splitter):
    def _cut(self, chunk: bytes) -> list[bytes]:
        """A frame begins with its length."""
        buffer, frames, start = self._buffer, [], 0
        buffer += chunk
        while (
            _PRELUDE_BYTES
            <= (size := int.from_bytes(buffer[start : start + 4]))
            <= len(buffer) - start
        ):
            frames.append(bytes(buffer[start : start + size]))
            start += size
        del buffer[:start]
        return frames

    def document_of(self, event: bytes) -> bytes:
        """The frame's JSON. An exception is given the shape of other protocols' errors."""
        from botocore.eventstream import EventStreamBuffer, ParserError

        frames = EventStreamBuffer()
        frames.add_data(event)
        try:
            if (frame := next(frames, None)) is None:
                return b""
            headers = cast(dict[str, object], frame.headers)
            if code := headers.get(":exception-type") or headers.get(":error-code"):
                return msgspec.json.encode({"error": {"code": code}})
            # InvokeModel wraps each of the model's own events.
            if headers.get(":event-type") == "chunk" and (chunk := _decode_chunk(frame.payload)):
                return base64.b64decode(chunk.bytes)
            return bytes(frame.payload)
        except (ParserError, ValueError):
            return b""

"""Decompresses a reply in bounded steps, so that a small one cannot suddenly fill the memory."""

import zlib
from collections.abc import Iterator

READABLE_ENCODINGS = ("gzip", "x-gzip", "deflate", "identity")
_STEP_BYTES = 2**18


class Inflater:
    def __init__(self) -> None:
        self._stream: zlib._Decompress | None = None

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        while True:
            if self._stream is None or self._stream.eof:
                if not chunk:
                    return
                # Some servers send `deflate` without its header.
                has_header = chunk[0] == 0x1F or chunk[0] & 0x0F == zlib.DEFLATED
                self._stream = zlib.decompressobj(
                    32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS
                )
            piece = self._stream.decompress(chunk, _STEP_BYTES)
            chunk = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            yield piece
            if not chunk and len(piece) < _STEP_BYTES:
                return

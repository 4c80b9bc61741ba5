"""Shows a reply's bytes to a reader on their way to the caller. It never fails a call."""

import logging
import time
import zlib
from collections.abc import Iterator

from meterbook.proxy.readers.base import Reader
from meterbook.proxy.readers.sse import EventSplitter, data_of

READABLE_ENCODINGS = ("gzip", "x-gzip", "deflate", "identity")
BODY_BYTES_MAX = 256 * 2**20
_UNREAD_BODY_BYTES_MAX = 2**16
_INFLATE_STEP = 2**18

_log = logging.getLogger(__name__)


class Tap:
    def __init__(self, reader: Reader, content_type: str, encoding: str, hide_usage: bool) -> None:
        encoding = encoding.strip().lower() or "identity"
        self.reader = reader
        self.first_byte_at: float | None = None
        self.first_output_at: float | None = None
        self._is_reading = encoding in READABLE_ENCODINGS
        self._inflater = None if encoding == "identity" else _Inflater()
        self._splitter = EventSplitter() if "event-stream" in content_type.lower() else None
        self._body = bytearray()
        # A reply that we cannot read is kept only far enough to find an error's code.
        self._body_bytes_max = _UNREAD_BODY_BYTES_MAX if type(reader) is Reader else BODY_BYTES_MAX
        # If so, what is passed on is whole events, unzipped, less the one that we asked for.
        self.rewrites = hide_usage and self._is_reading and self._splitter is not None

    @property
    def is_stream(self) -> bool:
        return self._splitter is not None

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The bytes to pass on."""
        self.first_byte_at = self.first_byte_at or time.monotonic()
        if self.rewrites:
            yield from filter(None, map(self._take, self._plain(chunk)))
            return
        try:
            for piece in self._plain(chunk):
                self._take(piece)
        except zlib.error:
            self._is_reading = False
        yield chunk

    def finish(self) -> bytes:
        """The reply has ended by itself. Return the last bytes to pass on."""
        if self._splitter is None:
            self._read(bytes(self._body).strip())
            self._body.clear()
            self.reader.is_final = True
            return b""
        rest = self._splitter.rest()
        is_hidden = self._read(data_of(rest))
        return rest if self.rewrites and not is_hidden else b""

    def read_so_far(self) -> None:
        if self._body:
            self.reader.read_cut(bytes(self._body))

    def _plain(self, chunk: bytes) -> Iterator[bytes]:
        for piece in self._inflater.feed(chunk) if self._inflater else (chunk,):
            if not self._is_reading:
                return
            yield piece

    def _take(self, piece: bytes) -> bytes:
        if self._splitter is None:
            was_undecided = len(self._body) < 8
            self._body += piece
            if len(self._body) > self._body_bytes_max:
                self._is_reading = False
                self._body.clear()
            if not (was_undecided and self._body.startswith((b"data:", b"event:", b":"))):
                return b""
            # Events under another content type.
            self._splitter, piece = EventSplitter(), bytes(self._body)
            self._body.clear()
        kept = [event for event in self._splitter.feed(piece) if not self._read(data_of(event))]
        if self.first_output_at is None and self.reader.has_output:
            self.first_output_at = time.monotonic()
        return b"".join(kept) if self.rewrites else b""

    def _read(self, document: bytes) -> bool:
        try:
            return bool(document) and self.reader.read(document)
        except Exception:
            _log.exception("a reply could not be read")
            return False


class _Inflater:
    """Unzips in bounded steps, so that a small reply cannot swell in memory."""

    def __init__(self) -> None:
        self._stream: zlib._Decompress | None = None

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        while True:
            if self._stream is None or self._stream.eof:
                if not chunk:
                    return
                # Some servers' `deflate` has no header.
                has_header = chunk[0] == 0x1F or chunk[0] & 0x0F == zlib.DEFLATED
                self._stream = zlib.decompressobj(
                    32 + zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS
                )
            piece = self._stream.decompress(chunk, _INFLATE_STEP)
            chunk = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
            yield piece
            if not chunk and len(piece) < _INFLATE_STEP:
                return

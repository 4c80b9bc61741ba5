"""Shows a reply's bytes to a reader on their way to the caller. It never fails a call."""

import logging
import time
import zlib
from collections.abc import Iterator

from meterbook.protocols.base import Reader
from meterbook.protocols.sse import EventSplitter, data_of

READABLE_ENCODINGS = ("gzip", "x-gzip", "deflate", "identity")
BODY_BYTES_MAX = 256 * 2**20
_UNREAD_BODY_BYTES_MAX = 2**16
_EVENT_STARTS = (b"data:", b"event:", b":")
_INFLATE_STEP = 2**18

_log = logging.getLogger(__name__)


class Tap:
    def __init__(self, reader: Reader, content_type: str, encoding: str, hide_usage: bool) -> None:
        encoding = encoding.strip().lower() or "identity"
        kind = content_type.lower()
        is_events = "event-stream" in kind or (hide_usage and "json" not in kind)
        self.reader = reader
        self.is_whole = True
        self.first_byte_at: float | None = None
        self.first_output_at: float | None = None
        self._is_reading = encoding in READABLE_ENCODINGS
        self._inflater = None if encoding == "identity" else _Inflater()
        self._splitter = EventSplitter() if is_events else None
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
        if not chunk:
            return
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

    def finish(self, is_framed: bool = True) -> bytes:
        """The reply has ended. Return the last bytes to pass on.

        A reply that is not framed by a length or by chunks ends with its connection, so only its
        content can tell whether it is whole.
        """
        rest, reader = self._splitter.rest() if self._splitter else b"", self.reader
        data = data_of(rest)
        is_hidden = self._read(data)
        # A plain body, even if labelled as events; or the bare error that ends a Gemini stream.
        document = (b"" if data else rest or bytes(self._body)).strip()
        self._read(document)
        if self._splitter is None or document[:1] in (b"{", b"["):
            self.is_whole = is_framed or document[-1:] in (b"}", b"]") or not self._is_reading
        else:
            self.is_whole = reader.may_end_here(is_framed)
        if not self.is_whole:
            self.read_so_far()
        reader.is_final = reader.is_final or (self.is_whole and not reader.error_code)
        self._body.clear()
        return rest if self.rewrites and not is_hidden else b""

    def held_back(self) -> bytes:
        return self._splitter.rest() if self._splitter and self.rewrites else b""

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
            was_undecided = len(self._body) < 16
            self._body += piece
            if len(self._body) > self._body_bytes_max:
                self._is_reading = False
                self._body.clear()
            if not (was_undecided and self._body[:16].lstrip().startswith(_EVENT_STARTS)):
                return b""
            # Events under another content type.
            self._splitter, piece = EventSplitter(), bytes(self._body)
            self._body.clear()
        is_routine, events = self.reader.is_routine, self._splitter.feed(piece)
        kept = [event for event in events if is_routine(event) or not self._read(data_of(event))]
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

"""Shows a reply's bytes to its reader on their way to the client. It never fails a call."""

import logging
import re
import time
import zlib
from collections.abc import Callable, Iterator

from meterbook.protocols.abridging import AbridgedJson
from meterbook.protocols.reader import Reader
from meterbook.protocols.splitting import EventSplitter, Splitter
from meterbook.proxy.inflating import READABLE_ENCODINGS, Inflater

# The most that is kept of a plain reply, after abridging. A larger one goes unmeasured.
BODY_BYTES_MAX = 256 * 2**20
_ERROR_BODY_BYTES_MAX = 2**16
_EVENT_STARTS = (b"data:", b"event:", b":")
_OUTPUT = re.compile(
    rb'"(?:content|text|delta|arguments|name|refusal|reasoning\w*|thinking|partial_json|data|bytes)"'
    rb'\s*:\s*"((?:[^"\\]++|\\.)*+)'
)
# Above this, a plain reply is abridged, and its text can no longer be counted.
_COUNTED_BYTES_MAX = 2**20
_OBJECT_START = re.compile(rb"\s*\{")

_log = logging.getLogger(__name__)


class Tap:
    def __init__(
        self,
        reader: Reader,
        content_type: str = "",
        encoding: str = "",
        hide_usage: bool = False,
        edit: Callable[[bytes], bytes] | None = None,
    ) -> None:
        """`hide_usage` says that the proxy, and not the client, asked for the stream's usage.

        With `edit`, the reply is held back until it is whole, and the client gets it edited.
        """
        encoding, kind = encoding.strip().lower() or "identity", content_type.lower()
        self.reader = reader
        self.is_whole, self._has_ended = True, False
        # For a call that a budget has reserved for: the size of the reply, and of the text in it.
        self.counts_output, self._all_bytes, self._text_bytes = False, 0, 0
        self.first_byte_at: float | None = None
        self.first_output_at: float | None = None
        self._is_reading = encoding in READABLE_ENCODINGS
        self._inflater = None if encoding == "identity" else Inflater()
        self._edit, self._splitter = edit, Splitter() if edit else reader.splitter_for(kind)
        if self._splitter is None and hide_usage and "json" not in kind:
            self._splitter = EventSplitter()
        self._body = AbridgedJson()
        self._body_bytes_max = BODY_BYTES_MAX if reader.needs_whole_body else _ERROR_BODY_BYTES_MAX
        # If true, the client gets whole events, decompressed, without the one that we asked for.
        self.rewrites = bool((hide_usage or edit) and self._is_reading and self._splitter)

    @property
    def has_read_all(self) -> bool:
        return self.is_whole and self._is_reading

    @property
    def is_inside_object(self) -> bool:
        """Whether the reply is one JSON object, which has begun and has not been read yet."""
        return _OBJECT_START.match(self._body.kept) is not None

    @property
    def is_worth_reading_on(self) -> bool:
        """Whether all of the reply is paid for, and only its usage is still to come."""
        return not self.reader.is_final and (self.reader.is_answered or self.is_inside_object)

    def most_output_tokens(self) -> int | None:
        """None unless the reply has ended, and shows all that the model wrote."""
        job = self.reader.job
        is_running = job is not None and not job.ending
        # Sound is not kept, so nothing is lost when the reading of it stops.
        is_seen = self._is_reading or not (self.reader.needs_whole_body or self._inflater)
        if is_running or not (self._has_ended and self.is_whole and is_seen and self.counts_output):
            return None
        return self.reader.output_shown(self._text_bytes, self._all_bytes)

    @property
    def held_bytes(self) -> int:
        return self._splitter.held_bytes if self._splitter else len(self._body.kept)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """Read a chunk, and yield the bytes to pass on.

        It yields after each step of decompression, if only b"", so the caller can wait for memory.
        """
        if not chunk:
            return
        self.first_byte_at = self.first_byte_at or time.monotonic()
        if self.rewrites:
            yield from map(self._take, self._decompressed(chunk))
            return
        try:
            for step, piece in enumerate(self._decompressed(chunk)):
                if step:
                    yield b""
                self._take(piece)
        except zlib.error:
            self._is_reading = False
        yield chunk

    def finish(self, is_framed: bool = True) -> bytes:
        """Read the end of the reply, and return the last bytes to pass on.

        A reply that is not framed by a length or by chunks ends with its connection, so only its
        content can tell whether it is whole.
        """
        splitter, reader = self._splitter, self.reader
        rest = splitter.rest() if splitter else b""
        last_event = splitter.document_of(rest) if splitter else b""
        is_hidden = self._read(last_event)
        # What remains is a plain body, perhaps labelled as events, or the bare error that can end
        # a Gemini stream.
        document = (b"" if last_event else rest or bytes(self._body.kept)).strip()
        self._read(document)
        self._has_ended = True
        if self.counts_output and not (reader.usage and reader.is_final):
            is_abridged = splitter is None and self._all_bytes > _COUNTED_BYTES_MAX
            self._text_bytes += self._all_bytes if is_abridged else _text_in(last_event or document)
        if splitter is None or document[:1] in (b"{", b"["):
            self.is_whole = is_framed or document[-1:] in (b"}", b"]") or not self._is_reading
        else:
            self.is_whole = reader.may_end_here(is_framed)
        if not self.is_whole:
            self.read_so_far()
        reader.is_final = reader.is_final or (self.is_whole and not reader.error_code)
        self._body.kept.clear()
        if is_hidden or not self.rewrites:
            return b""
        return self._edit(rest) if self._edit else rest

    def held_back(self) -> bytes:
        """The part of an event that the client has not been sent, when a stream breaks off."""
        return self._splitter.rest() if self._splitter and self.rewrites else b""

    def read_so_far(self) -> None:
        if self._body.kept:
            self.reader.read_incomplete(bytes(self._body.kept))

    def _decompressed(self, chunk: bytes) -> Iterator[bytes]:
        for piece in self._inflater.feed(chunk) if self._inflater else (chunk,):
            self._all_bytes += len(piece)
            if not self._is_reading:
                return
            yield piece

    def _take(self, piece: bytes) -> bytes:
        if self._splitter is None:
            kept = self._body.kept
            if len(kept) >= 16 or not (kept + piece[:16])[:16].lstrip().startswith(_EVENT_STARTS):
                self._keep(piece)
                return b""
            # These are events after all, sent under another content type.
            self._splitter, piece = EventSplitter(), bytes(kept) + piece
            kept.clear()
        can_skip, document_of = self.reader.can_skip, self._splitter.document_of
        events = self._splitter.feed(piece)
        if self.counts_output:
            self._text_bytes += sum(map(_text_in, events))
        shown = [event for event in events if can_skip(event) or not self._read(document_of(event))]
        if self.first_output_at is None and self.reader.has_output:
            self.first_output_at = time.monotonic()
        return b"".join(shown) if self.rewrites else b""

    def _keep(self, piece: bytes) -> None:
        self._body.add(piece)
        if len(self._body.kept) > self._body_bytes_max:
            self._is_reading = False
            self._body.kept.clear()

    def _read(self, document: bytes) -> bool:
        try:
            return bool(document) and self.reader.read(document)
        except Exception:
            _log.exception("a reply could not be read")
            return False


def _text_in(document: bytes) -> int:
    return sum(map(len, _OUTPUT.findall(document)))

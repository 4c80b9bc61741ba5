"""Cuts a reply into its events, wherever the network cut it into chunks."""

import re

EVENT_BYTES_MAX = 64 * 2**20


class Splitter:
    """This base class makes no cut: the whole reply is one event."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    @property
    def held_bytes(self) -> int:
        return len(self._buffer)

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that it returns, followed by `rest()`, are exactly the bytes that it got."""
        events = self._cut(chunk)
        if len(self._buffer) > EVENT_BYTES_MAX:
            events.append(self.rest())  # it is passed on in parts, none of which can be read
        return events

    def rest(self) -> bytes:
        """Give up the bytes that do not yet make a whole event."""
        rest, self._buffer = bytes(self._buffer), bytearray()
        return rest

    def document_of(self, event: bytes) -> bytes:
        return event.strip()

    def _cut(self, chunk: bytes) -> list[bytes]:
        self._buffer += chunk
        return []


class LineSplitter(Splitter):
    def _cut(self, chunk: bytes) -> list[bytes]:
        whole, newline, rest = chunk.rpartition(b"\n")
        lines = (self.rest() + whole).split(b"\n") if newline else []
        self._buffer += rest
        return [line + newline for line in lines]


# Two line ends in a row. A CR at the end of the buffer does not count yet, as an LF may follow.
# It has an atomic group and no `?+`, which Python before 3.11.5 gets wrong beside a lookbehind.
_BLANK_LINE = re.compile(rb"[\r\n](?>(?<=\r)\n|)(?:\r?\n|\r(?=[^\n]))")


class EventSplitter(Splitter):
    def _cut(self, chunk: bytes) -> list[bytes]:
        if not self._buffer and chunk.endswith(b"\n\n") and b"\r" not in chunk:
            *whole, rest = chunk.split(b"\n\n")  # the usual case: whole events, and no CR
            self._buffer += rest
            return [event + b"\n\n" for event in whole]
        buffer, events, start = self._buffer, [], 0
        searched = max(0, len(buffer) - 3)
        buffer += chunk
        while found := _BLANK_LINE.search(buffer, max(start, searched)):
            events.append(bytes(buffer[start : found.end()]))
            start = found.end()
        del buffer[:start]
        return events

    def document_of(self, event: bytes) -> bytes:
        """The content of an event's `data` lines."""
        is_one_line = event.find(b"\n") == len(event) - 2 and b"\r" not in event
        if is_one_line and event.startswith(b"data:"):
            return event[5:-2].strip()
        lines = event.removeprefix(b"\xef\xbb\xbf").splitlines()
        return b"\n".join([line[5:] for line in lines if line.startswith(b"data:")]).strip()

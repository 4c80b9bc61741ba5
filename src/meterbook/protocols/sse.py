"""Cuts a stream of server-sent events into events."""

import re

from meterbook.protocols.splitting import Splitter

# Two line ends in a row. A CR at the end of the buffer does not count yet, as an LF may follow.
_BLANK_LINE = re.compile(rb"[\r\n](?:(?<=\r)\n)?+(?:\r?\n|\r(?=[^\n]))")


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

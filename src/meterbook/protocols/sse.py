"""Cuts a stream of server-sent events into events, wherever the network cut it into chunks."""

import re

EVENT_BYTES_MAX = 64 * 2**20

# Two line ends. A last CR counts only once the next byte shows that no LF belongs to it.
_BLANK_LINE = re.compile(rb"[\r\n](?:(?<=\r)\n)?+(?:\r?\n|\r(?=[^\n]))")


class EventSplitter:
    """The events that it returns, followed by `rest()`, are exactly the bytes that it was fed."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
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
        if len(buffer) > EVENT_BYTES_MAX:
            events.append(self.rest())  # passed on, and too broken to be read as anything
        return events

    def rest(self) -> bytes:
        rest, self._buffer = bytes(self._buffer), bytearray()
        return rest


def data_of(event: bytes) -> bytes:
    if event.startswith(b"data:") and event.find(b"\n") == len(event) - 2 and b"\r" not in event:
        return event[5:-2].strip()
    lines = event.removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join([line[5:] for line in lines if line.startswith(b"data:")]).strip()

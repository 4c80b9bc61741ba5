"""Cuts a reply into its events, wherever the network cut it into chunks."""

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

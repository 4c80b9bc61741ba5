"""Collects a JSON document of any size, leaving out the bulk that metering never reads."""

import re

# A document up to this size is kept exactly as it came.
_WHOLE_BYTES_MAX = 2**20
_STRING_BYTES_MAX = 1_024
_NUMBERS_BYTES_MAX = 64
_STAND_IN = b"..."
# Outside a string, these characters between two commas can only be numbers in an array.
_INNER_NUMBERS = re.compile(rb",[-+.eE\d\s,]+,")


class AbridgedJson:
    """Large replies are mostly long strings (text, images) and arrays of numbers (embeddings).

    In a large document, each long string becomes "..." and each long array of numbers loses its
    middle. Every name, and every short value in an object, stays, so a reader finds the same usage.
    """

    def __init__(self) -> None:
        self.kept = bytearray()
        self._is_abridging = False
        # The start of the string that the last piece ended in. None if it ended outside a string.
        self._open_string: bytes | None = None
        # The last piece ended with a backslash, whose meaning depends on the next byte.
        self._has_open_escape = False

    def add(self, piece: bytes) -> None:
        if self._is_abridging:
            self._abridge(piece)
            return
        self.kept += piece
        if len(self.kept) > _WHOLE_BYTES_MAX:
            so_far, self.kept, self._is_abridging = bytes(self.kept), bytearray(), True
            self._abridge(so_far)

    def _abridge(self, piece: bytes) -> None:
        # Once these two escapes are spelled another way, every quote begins or ends a string.
        piece = b"\\" + piece if self._has_open_escape else piece
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", rb"\u005c").replace(b'\\"', rb"\u0022")
        self._has_open_escape = piece.endswith(b"\\")
        piece = piece.removesuffix(b"\\")
        if self._open_string is not None:
            piece = b'"' + self._open_string + piece
        parts = piece.split(b'"')  # those at odd places are the strings
        self._open_string = None if len(parts) % 2 else parts.pop()[: _STRING_BYTES_MAX + 1]
        for place, part in enumerate(parts):
            if place % 2 == 0 and len(part) > _NUMBERS_BYTES_MAX:
                parts[place] = _INNER_NUMBERS.sub(b",", part)
            elif len(part) > _STRING_BYTES_MAX:
                parts[place] = _STAND_IN
        self.kept += b'"'.join(parts)

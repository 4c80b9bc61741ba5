"""Reads a file of JSON Lines in bounded memory, from any line on."""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from meterbook.core.errors import BadInput

LINE_BYTES_MAX = 32 * 2**20
_BOM = b"\xef\xbb\xbf"


class Line(NamedTuple):
    """One line of a file.

    `text` is None if it is too long. A line that has no line end yet may still grow.
    """

    text: bytes | None
    end: int
    has_ended: bool


def read_lines(file: BinaryIO, offset: int = 0) -> Iterator[Line]:
    """Read on from `offset`, the file's position. Empty lines are included, to be counted."""
    is_too_long = False
    while chunk := file.readline(LINE_BYTES_MAX + 1):
        if not offset and b"\x00" in chunk[:4]:
            raise BadInput("the file is not UTF-8 text; save it with that encoding")
        if not offset and chunk.startswith((b"\x1f\x8b", b"PK\x03\x04")):
            raise BadInput("the file is compressed; unzip it first")
        for part in chunk.splitlines(keepends=True) if b"\r" in chunk else (chunk,):
            offset += len(part)
            has_ended = part.endswith((b"\n", b"\r"))
            if has_ended or len(chunk) <= LINE_BYTES_MAX:
                text = None if is_too_long else part.removeprefix(_BOM).strip()
                yield Line(text, offset, has_ended)
            is_too_long = not has_ended


def too_long() -> BadInput:
    return BadInput(f"is longer than {LINE_BYTES_MAX // 2**20} MiB")

"""Reads a file of JSON Lines in bounded memory, from any line on."""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from meterbook.core.errors import BadInput
from meterbook.core.text import decode_text

LINE_BYTES_MAX = 32 * 2**20
_RETURN = ord("\r")
_BOM = b"\xef\xbb\xbf"


class FileLine(NamedTuple):
    """One line of a file.

    `text` is None if it is too long. A line that has no line end yet may still grow.
    """

    text: bytes | None
    end: int
    has_ended: bool


def check_is_text(start: bytes, where: str) -> None:
    if start.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        raise BadInput(f"{where}: is compressed, or a spreadsheet; unzip it, or save it as CSV")
    decode_text(start.decode(errors="ignore"), where)  # it may end inside a character


def read_lines(file: BinaryIO, offset: int = 0) -> Iterator[FileLine]:
    """Read on from `offset`, the file's position. Empty lines are included, to be counted."""
    is_too_long = False
    while chunk := file.readline(LINE_BYTES_MAX + 1):
        if not offset:
            check_is_text(chunk[:4], "the file")
        for part in chunk.splitlines(keepends=True) if _RETURN in chunk else (chunk,):
            offset += len(part)
            has_ended = part.endswith((b"\n", b"\r"))
            if has_ended or len(chunk) <= LINE_BYTES_MAX:
                text = None if is_too_long else part.removeprefix(_BOM).strip()
                yield FileLine(text, offset, has_ended)
            is_too_long = not has_ended


def too_long() -> BadInput:
    return BadInput(f"is longer than {LINE_BYTES_MAX // 2**20} MiB")

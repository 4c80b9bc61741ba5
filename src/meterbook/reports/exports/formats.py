"""Writes rows as CSV, JSON Lines or Parquet, a chunk at a time."""

import csv
import io
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from meterbook.storage.parquet import write_rows

Format = Literal["csv", "jsonl", "parquet"]
MEDIA_TYPES: dict[Format, str] = {
    "csv": "text/csv; charset=utf-8",
    "jsonl": "application/x-ndjson",
    "parquet": "application/vnd.apache.parquet",
}

# A spreadsheet runs a cell that begins with one of these signs, even after white space. One that
# splits on semicolons or tabs does not see our quotes, so a cell can also begin inside a text.
_SIGN = "[=+\\-@\uff1d\uff0b\uff0d\uff20]"
_FORMULA_START = re.compile(rf'^(?=\s*+{_SIGN}|[\t\r])|(?<=[;\t\r\n])(?=[\s"]*+{_SIGN})')
_ROWS_PER_CHUNK = 1_000
NEXT_SEQ = "Meterbook-Next-Seq"


class Sheet(NamedTuple):
    columns: dict[str, type]
    rows: Iterable[Sequence[object]]
    # As CSV, it follows a standard: no byte order mark, null as nothing, and times to the second.
    is_for_programs: bool = False


class File(NamedTuple):
    """A streamed answer. If it has a name, it is a download."""

    name: str | None
    media_type: str
    chunks: Iterator[bytes]
    # Where the feed of the ledger goes on. Over HTTP it is the header `NEXT_SEQ`.
    next_seq: str | None = None


def write_file(stem: str, sheet: Sheet, format_: Format) -> File:
    writers = {"csv": _csv, "jsonl": _json_lines, "parquet": _parquet}
    return File(f"{stem}.{format_}", MEDIA_TYPES[format_], writers[format_](sheet))


def stream_json(answer: msgspec.Struct, field: str) -> File:
    """An answer in which one field is a long iterable. That field is encoded a chunk at a time."""

    def chunks() -> Iterator[bytes]:
        items, empty = iter(getattr(answer, field)), f'"{field}":[]'.encode()
        whole = msgspec.json.encode(msgspec.structs.replace(answer, **{field: []}))
        before, _, after = whole.partition(empty)
        yield before + empty[:-1]
        comma = b""
        while page := list(islice(items, _ROWS_PER_CHUNK)):
            yield comma + msgspec.json.encode(page)[1:-1]
            comma = b","
        yield b"]" + after

    return File(None, "application/json", chunks())


def _csv(sheet: Sheet) -> Iterator[bytes]:
    # The byte order mark is how Excel knows UTF-8.
    start = "\ufeff" * (not sheet.is_for_programs) + ",".join(sheet.columns) + "\r\n"
    quoting: Literal[0, 2] = csv.QUOTE_MINIMAL if sheet.is_for_programs else csv.QUOTE_NONNUMERIC
    cell = partial(_cell, "seconds" if sheet.is_for_programs else "milliseconds")
    rows = iter(sheet.rows)
    while (page := list(islice(rows, _ROWS_PER_CHUNK))) or start:
        text = io.StringIO()
        # Text is always quoted, for the programs that split on both commas and semicolons.
        csv.writer(text, quoting=quoting).writerows([map(cell, row) for row in page])
        yield (start + text.getvalue()).encode()
        start = ""


def _cell(timespec: str, value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(timespec=timespec).replace("+00:00", "Z")
    return _FORMULA_START.sub("'", value) if isinstance(value, str) else value


def _json_lines(sheet: Sheet) -> Iterator[bytes]:
    rows, encode_lines = iter(sheet.rows), msgspec.json.Encoder().encode_lines
    while page := list(islice(rows, _ROWS_PER_CHUNK)):
        yield encode_lines([dict(zip(sheet.columns, row, strict=True)) for row in page])


def _parquet(sheet: Sheet) -> Iterator[bytes]:
    """Parquet's index comes last, so the file is first written whole to a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="meterbook-export-") as folder:
        path = Path(folder) / "export.parquet"
        write_rows(path, sheet.columns, sheet.rows)
        with path.open("rb") as file:
            while chunk := file.read(2**20):
                yield chunk

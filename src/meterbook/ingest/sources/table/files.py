"""Reads a table's rows as text, one at a time, whichever kind of file holds it."""

import csv
import io
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import msgspec

from meterbook.core.errors import BadInput
from meterbook.ingest.sources.lines import check_is_text
from meterbook.ingest.sources.records import Progress
from meterbook.ingest.sources.table.cells import DateOrder, date_order_in
from meterbook.ingest.sources.table.mapping import bare
from meterbook.storage import parquet

LINE_LENGTH_MAX = 16 * 2**20
_HEADER_LINES_MAX = 50
_SEPARATORS = ",;\t|"
_VALUE = re.compile(r"[-$]?\d[\d.,:/ TZE+-]*")

# Where the row is, and its cells by column, or why it could not be read.
TableRow = tuple[str, dict[str, str] | BadInput]
IsHeader = Callable[[list[str]], bool]

_decode_line = msgspec.json.Decoder(dict[str, Any], float_hook=str).decode


class Table(NamedTuple):
    columns: list[str]
    rows: Iterator[TableRow]
    # None if the file does not tell. Semicolons are used where a comma may mark decimals.
    decimal_mark: str | None
    # Whether its numbers were written by a program, and so have no thousands marks.
    is_typed: bool = True


@contextmanager
def open_table(path: Path, is_header: IsHeader, progress: Progress) -> Iterator[Table]:
    with path.open("rb") as binary:
        start = binary.peek(200)[:200]
        if start.startswith(b"PAR1"):
            with _parquet(path, progress) as table:
                yield table
            return
        check_is_text(start, path.name)
        # Bad bytes stay escaped until their cell is read, so they fail only a row that uses them.
        with io.TextIOWrapper(binary, "utf-8-sig", "surrogateescape", newline="") as text:
            lines = _lines(text, path.stat().st_size, progress)
            first = list(islice(lines, _HEADER_LINES_MAX))
            opening = "".join(line[:200] for line in first).lstrip()
            if not opening:
                raise BadInput(f"{path.name}: is empty")
            if opening.startswith("[") and opening[1:].lstrip().startswith("{"):
                raise BadInput(f"{path.name}: is a JSON array; write one object on each line")
            if any(line.startswith("{") for line in (opening, *first[:3])):
                yield _json_lines(chain(first, lines))
            else:
                yield _separated(first, lines, is_header)


def date_order_of(table: Table, columns: str) -> DateOrder | None:
    """It uses up the rows. `columns` are those that may have the time, with "|" between them."""
    own = [c for name in columns.split("|") for c in table.columns if bare(c) == bare(name)]
    rows = (row for _, row in table.rows if isinstance(row, dict))
    return date_order_in(row.get(own[0], "") for row in rows) if own else None


def _lines(text: TextIO, size: int, progress: Progress) -> Iterator[str]:
    done = number = 0
    while line := text.readline(LINE_LENGTH_MAX + 1):
        done, number = done + len(line), number + 1
        if len(line) > LINE_LENGTH_MAX:
            raise BadInput(f"line {number}: is longer than {LINE_LENGTH_MAX // 2**20} MiB")
        if size and number % 1_000 == 0:
            progress(done / size)
        yield line


def _separated(first: list[str], rest: Iterator[str], is_header: IsHeader) -> Table:
    """The header is the first line that names the time's column. Titles may stand above it."""
    csv.field_size_limit(LINE_LENGTH_MAX)
    candidates = [
        (place, *max(((s, _cells(line, s)) for s in _SEPARATORS), key=lambda way: len(way[1])))
        for place, line in enumerate(first)
    ]
    # A row's cell can have a column's name, as where `type` says `output_tokens`.
    candidates = [c for c in candidates if not _is_row_under(c[2], candidates[: c[0]])]
    widest = max(candidates, key=lambda candidate: sum(map(bool, candidate[2])))
    place, separator, columns = next((c for c in candidates if is_header(c[2])), widest)
    lines = chain(first[place + 1 :], rest)
    rows = _separated_rows(lines, separator, columns, place + 1)
    return Table(columns, rows, None if separator == ";" else ".", is_typed=False)


def _is_row_under(cells: list[str], above: list[tuple[int, str, list[str]]]) -> bool:
    """Whether it has a number or a date, where a full line of as many words stands above it."""
    return any(map(_VALUE.fullmatch, cells)) and any(
        len(line) == len(cells) and all(line[1:]) and not any(map(_VALUE.fullmatch, line))
        for _, _, line in above
    )


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _separated_rows(
    lines: Iterator[str], separator: str, columns: list[str], lines_before: int
) -> Iterator[TableRow]:
    width = max((n + 1 for n, name in enumerate(columns) if name), default=0)
    taken: list[str] = []
    put_back: deque[str] = deque()

    def take_line() -> str:
        taken.append(put_back.popleft() if put_back else next(lines, ""))
        return taken[-1]

    def new_reader() -> Iterator[list[str]]:
        source = iter(take_line, "")
        return csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)

    reader, number = new_reader(), lines_before + 1
    while True:
        problem, cells = "", []
        try:
            cells = [cell.strip() for cell in next(reader)]
        except StopIteration:
            return
        except csv.Error:
            problem = "its quotes do not match"
        if any(cells) and (len(cells) < width or any(cells[len(columns) :])):
            problem = f"has {len(cells)} cells, but the header has {width}"
        if problem:
            yield f"line {number}", BadInput(problem)
            # A stray quote has swallowed the lines after it, which may be rows of their own.
            put_back.extendleft(filter(None, reversed(taken[1:])))
            reader, taken[1:] = new_reader(), []
        elif any(cells) and cells != columns:
            yield f"line {number}", dict(zip(columns, cells, strict=False))
        number += len(taken)
        taken.clear()


def _json_lines(lines: Iterator[str]) -> Table:
    rows = ((f"line {n}", _json_row(line)) for n, line in enumerate(lines, 1) if line.strip())
    first = list(islice(rows, 1_000))
    columns = {name: None for _, row in first if isinstance(row, dict) for name in row}
    if not columns:
        raise BadInput(f"{first[0][0]}: {first[0][1]}; write one object on each line")
    return Table(list(columns), chain(first, rows), ".")


def _json_row(line: str) -> dict[str, str] | BadInput:
    try:
        return dict(_flatten("", _decode_line(line.lstrip("\ufeff"))))
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return BadInput("is not a JSON object in UTF-8")


def _flatten(prefix: str, fields: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """A nested field is the column `outer.inner`."""
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten(f"{prefix}{name}.", value)
        elif isinstance(value, list):
            yield prefix + name, "[...]"  # fails its row if it is read as a number or a time
        else:
            yield prefix + name, "" if value is None else str(value).strip()


@contextmanager
def _parquet(path: Path, progress: Progress) -> Iterator[Table]:
    with parquet.read_as_text(path) as file:

        def rows() -> Iterator[TableRow]:
            for number, cells in enumerate(file.rows, 1):
                texts = [(cell or "").strip() for cell in cells]
                yield f"row {number}", dict(zip(file.columns, texts, strict=True))
                if number % 1_000 == 0:
                    progress(number / file.row_count)

        yield Table(file.columns, rows(), ".")

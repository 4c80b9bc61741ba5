"""Reduces what is new in a log to its fullest calls, and checks each of them once.

When there is much to read, this module runs as other processes, while the first one stores.
"""

import gc
import io
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import BinaryIO, cast

import msgspec
import zstandard
from msgspec import Struct

from meterbook.core.errors import BadInput, Unavailable
from meterbook.ingest.sources.coding_tools.logged_call import LoggedCall, LoggedQuota, by_event
from meterbook.ingest.sources.coding_tools.tools import TOOLS
from meterbook.ingest.sources.lines import FileLine, check_is_text, read_lines, too_long
from meterbook.ingest.sources.records import check_event

_ENDING_BYTES = 1_024
_BUFFER_BYTES = 2**18
_PIECE_CALLS_MAX = 1_000
# Less than this is read before another process could have started.
WORTH_A_PROCESS_BYTES = 32 * 2**20
# More of them would only wait for the one that stores.
_PROCESSES_MAX = 2
_SQLITE = b"SQLite format 3\x00"


class Mark(Struct, array_like=True, gc=False):
    """How far a log has been read.

    `ending` is a digest of the last bytes before `offset`, and `reader` is the reader's state at
    that point.
    """

    stamp: str = ""
    offset: int = 0
    line: int = 0
    ending: str = ""
    reader: bytes = b""


class Unread(Struct):
    """A log that has changed since its mark."""

    tool: str
    path: bytes
    mark: Mark
    new_bytes: int


class Piece(Struct):
    """Some calls of one log. The last piece has the new mark, or the cause of a failure."""

    calls: list[LoggedCall]
    mark: Mark | None = None
    failure: str = ""
    skipped: str = ""
    quotas: list[LoggedQuota] = []


def read_logs(logs: Sequence[Unread]) -> Generator[tuple[Unread, Piece], None, None]:
    """In the order of the logs."""
    # Storing takes longer than reading, so the process that stores keeps a core to itself.
    count = min(_PROCESSES_MAX, (os.cpu_count() or 1) - 1, len(logs))
    if sum(log.new_bytes for log in logs) < WORTH_A_PROCESS_BYTES or not count:
        yield from ((log, piece) for log in logs for piece in _Reading(log).pieces())
        return
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="meterbook-")))
        readers = [_start(stack, logs[n::count], folder / str(n)) for n in range(count)]
        for number, log in enumerate(logs):
            for piece in readers[number % count]:
                yield log, piece
                if piece.mark or piece.failure:
                    break


def _start(stack: ExitStack, logs: Sequence[Unread], spool: Path) -> Iterator[Piece]:
    """The pieces come through a file, so that the reader never waits. A pipe has their sizes."""
    spool.touch()
    orders = spool.with_suffix(".logs")
    orders.write_bytes(msgspec.msgpack.encode(logs))
    command = [sys.executable, "-P", "-m", __name__, str(orders), str(spool)]
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    stack.enter_context(process)
    stack.callback(process.kill)
    written, decode = stack.enter_context(spool.open("rb")), msgspec.msgpack.Decoder(Piece).decode

    def pieces() -> Iterator[Piece]:
        for size in process.stdout or ():
            yield decode(written.read(int(size)))
        raise Unavailable("the process that reads the logs has ended; run the import again")

    return pieces()


def _read_for_parent(orders: Path, spool: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when we stop
    gc.set_threshold(50_000)  # there are many short-lived rows, and no cycles
    with spool.open("wb") as file:
        for log in msgspec.msgpack.decode(orders.read_bytes(), type=list[Unread]):
            for piece in _Reading(log).pieces():
                size = file.write(msgspec.msgpack.encode(piece))
                file.flush()
                os.write(sys.stdout.fileno(), b"%d\n" % size)


class _Reading:
    def __init__(self, log: Unread) -> None:
        self._path, self._mark = Path(os.fsdecode(log.path)), log.mark
        self._kind = TOOLS[log.tool].reader
        self._reader, self._unit = self._kind(), "line"
        self._skipped, self._first_skipped = 0, (0, "")

    def pieces(self) -> Iterator[Piece]:
        try:
            with self._path.open("rb", _BUFFER_BYTES) as file:
                calls = self._checked(by_event(self._calls(file)))
                while len(some := list(islice(calls, _PIECE_CALLS_MAX))) == _PIECE_CALLS_MAX:
                    yield Piece(some)
        except (OSError, BadInput, zstandard.ZstdError, sqlite3.Error) as error:
            yield Piece([], failure=str(getattr(error, "strerror", None) or error))
            return
        more = f", and {self._skipped - 1:,} more" * (self._skipped > 1)
        number, cause = self._first_skipped
        skipped = f"{self._unit} {number}: {cause}{more}" if self._skipped else ""
        yield Piece(some, self._mark, skipped=skipped, quotas=self._reader.quotas())

    def _calls(self, file: BinaryIO) -> Iterator[LoggedCall]:
        """Only a file of plain lines is read on from its mark's offset."""
        start, suffix = file.read(len(_SQLITE)), self._path.suffix.lower()
        if start == _SQLITE:
            self._unit = "row"
            self._resume()
            yield from self._read(FileLine(row, 0, True) for row in self._reader.rows(self._path))
            self._mark = Mark(reader=self._mark.reader)
            return
        if suffix in (".zst", ".json") or _ending(file, self._mark.offset) != self._mark.ending:
            self._mark = Mark()  # it has been rewritten, and has not only grown
        self._resume()
        file.seek(self._mark.offset)
        if suffix == ".zst":
            unzipped = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            yield from self._read(read_lines(cast(BinaryIO, io.BufferedReader(unzipped))))
        elif suffix == ".json" and self._kind.HAS_DOCUMENTS:
            check_is_text(start[:4], "the file")
            yield from self._read(
                iter([FileLine(file.read().removeprefix(b"\xef\xbb\xbf"), 0, True)])
            )
        else:
            yield from self._read(read_lines(file, self._mark.offset))
            self._mark.ending = _ending(file, self._mark.offset)

    def _resume(self) -> None:
        if self._mark.reader:
            self._reader = msgspec.json.decode(self._mark.reader, type=self._kind)
        else:
            self._reader.begin(self._path)

    def _read(self, lines: Iterator[FileLine]) -> Iterator[LoggedCall]:
        offset, number, read = self._mark.offset, self._mark.line, self._reader.read
        for text, end, has_ended in lines:
            try:
                if text is None:
                    raise too_long()
                for call in read(text) if text else ():
                    call.line = number + 1
                    yield call
            except BadInput as error:
                is_begun = not has_ended and (text or b"").startswith(b"{")
                if is_begun and error.code == "INVALID_JSON":
                    break  # it is still being written
                self._skip(number + 1, error)
            offset, number = end, number + has_ended
        self._mark = Mark("", offset, number, "", msgspec.json.encode(self._reader))

    def _checked(self, calls: Iterator[list[LoggedCall]]) -> Iterator[LoggedCall]:
        """An invalid copy must not take the place of a valid one."""
        for copies in calls:
            for call in copies:
                try:
                    call.event, _ = check_event(call.event)
                except BadInput as error:
                    self._skip(call.line, error)
                else:
                    yield call
                    break

    def _skip(self, number: int, error: BadInput) -> None:
        if not self._skipped or number < self._first_skipped[0]:
            self._first_skipped = number, str(error)
        self._skipped += 1


def _ending(file: BinaryIO, offset: int) -> str:
    file.seek(max(0, offset - _ENDING_BYTES))
    return sha256(file.read(min(offset, _ENDING_BYTES))).hexdigest()[:16]


if __name__ == "__main__":
    try:
        _read_for_parent(*map(Path, sys.argv[1:]))
    except BrokenPipeError:  # the parent has died
        sys.exit(1)

"""Reads what is new in the logs, and gives each call once, at its fullest."""

import io
import os
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO, cast

import msgspec
import zstandard

from meterbook.core.errors import BadInput
from meterbook.ingest.sources.coding_tools.claude_code import ClaudeCode
from meterbook.ingest.sources.coding_tools.codex import Codex
from meterbook.ingest.sources.coding_tools.folders import Place, is_on_subscription
from meterbook.ingest.sources.coding_tools.logged_call import LoggedCall
from meterbook.ingest.sources.coding_tools.scan_state import Mark, ScanState
from meterbook.ingest.sources.lines import read_lines, too_long
from meterbook.ingest.sources.records import Note, Progress, Record, check_event

_READERS: dict[str, type[ClaudeCode | Codex]] = {"claude-code": ClaudeCode, "codex": Codex}
_ENDING_BYTES = 1_024
# Reading is this share of an import's progress. Storing is the rest.
_SHARE_OF_READING = 0.3


def scan_logs(
    places: Sequence[Place], scan_state: ScanState, progress: Progress, note: Note
) -> None:
    """Put the calls that are new into the scan state."""
    files = [(place, path) for place in places for path in place.files()]
    on_plan = set(filter(is_on_subscription, places))
    for number, (place, path) in enumerate(files, 1):
        try:
            _Scan(path, scan_state, place in on_plan).run(_READERS[place.tool], note)
        except (OSError, BadInput, zstandard.ZstdError) as error:
            cause = f"{path}: {getattr(error, 'strerror', None) or error}"
            if not place.path.is_dir():
                raise BadInput(cause) from None
            note(f"Skipped {cause}")
        progress(_SHARE_OF_READING * number / len(files))
    scan_state.drop_copies()
    if orphans := scan_state.count_orphans():
        note(f"Forks whose parent's log is missing: {orphans:,}. What they copied may count twice.")


def waiting_calls(scan_state: ScanState, progress: Progress) -> Iterator[Record]:
    """Tell the scan state when they have been stored. Until then, they are given again."""
    total = scan_state.count_waiting()
    for number, (where, event) in enumerate(scan_state.waiting(), 1):
        if number % 1_000 == 0:
            progress(_SHARE_OF_READING + (1 - _SHARE_OF_READING) * number / total)
        yield Record(where, event)


class _Scan:
    def __init__(self, path: Path, scan_state: ScanState, is_on_plan: bool) -> None:
        self._path, self._scan_state, self._is_on_plan = path, scan_state, is_on_plan
        self._name = os.fsencode(path).decode(errors="replace")
        self._skipped, self._first_cause = 0, ""

    def run(self, kind: type[ClaudeCode | Codex], note: Note) -> None:
        reading = f"{kind.__name__}{kind.READING_VERSION or ''}"
        status, key = self._path.stat(), os.fsencode(f"{reading} {self._path.absolute()}")
        mark, stamp = self._scan_state.mark_of(key), f"{status.st_size} {status.st_mtime_ns}"
        if mark.stamp == stamp:
            return
        with self._path.open("rb") as file:
            if self._path.suffix == ".zst":
                unzipped = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
                self._read(cast(BinaryIO, io.BufferedReader(unzipped)), Mark(), kind)
                mark = Mark()
            else:
                if _ending(file, mark.offset) != mark.ending:  # rewritten, not only grown
                    mark = Mark()
                file.seek(mark.offset)
                mark = self._read(file, mark, kind)
                mark = mark._replace(ending=_ending(file, mark.offset))
        self._scan_state.set_mark(key, mark._replace(stamp=stamp))
        if self._skipped:
            more = f", and {self._skipped - 1:,} more" * (self._skipped > 1)
            note(f"Skipped {self._first_cause}{more}")

    def _read(self, file: BinaryIO, mark: Mark, kind: type[ClaudeCode | Codex]) -> Mark:
        reader, offset, number = msgspec.json.decode(mark.reader, type=kind), mark.offset, mark.line
        for line in read_lines(file, offset):
            place = f"{self._name}, line {number + 1}"
            try:
                if line.text is None:
                    raise too_long()
                if line.text:
                    self._scan_state.add(place, map(self._checked, reader.read(line.text)))
            except BadInput as error:
                is_begun = not line.has_ended and (line.text or b"").startswith(b"{")
                if is_begun and error.code == "INVALID_JSON":
                    break  # it is still being written
                self._skipped += 1
                self._first_cause = self._first_cause or f"{place}: {error}"
            offset, number = line.end, number + line.has_ended
        return Mark("", offset, number, "", msgspec.json.encode(reader))

    def _checked(self, logged_call: LoggedCall) -> LoggedCall:
        """Check a call early, so that an invalid copy cannot take the place of a valid one."""
        check_event(logged_call.event)
        if self._is_on_plan:
            logged_call.event.subscription = True
        return logged_call


def _ending(file: BinaryIO, offset: int) -> str:
    file.seek(max(0, offset - _ENDING_BYTES))
    return sha256(file.read(min(offset, _ENDING_BYTES))).hexdigest()

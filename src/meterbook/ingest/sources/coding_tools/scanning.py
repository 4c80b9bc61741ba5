"""Finds what is new in the logs, and gives each call once, at its fullest."""

import os
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import cache, partial
from pathlib import Path

import msgspec

from meterbook.core.doubts import mark
from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.ingest.sources.coding_tools.logged_call import LoggedCall, LoggedQuota, by_event
from meterbook.ingest.sources.coding_tools.projects import project_of
from meterbook.ingest.sources.coding_tools.reading import Mark, Piece, Unread, read_logs
from meterbook.ingest.sources.coding_tools.scan_state import ScanState
from meterbook.ingest.sources.coding_tools.tools import TOOLS, Place
from meterbook.ingest.sources.records import Note, Progress

_WAITING_IN_MEMORY_BYTES = 2**20
_decode_calls = msgspec.msgpack.Decoder(list[LoggedCall]).decode


class Scan:
    """The logs that have changed since the state was saved."""

    def __init__(self, places: Sequence[Place], state: ScanState, note: Note) -> None:
        self._state, self._note = state, note
        self.logs: list[Unread] = []
        # The latest of each name, once `events` has been read.
        self.quotas: dict[str, LoggedQuota] = {}
        self._found: dict[bytes, tuple[Place, str]] = {}
        for place in places:
            for path in place.files():
                try:
                    self._look_at(place, path)
                except OSError as error:
                    self._fail(place, os.fsencode(path), str(error.strerror))

    def events(
        self, progress: Progress, is_plan_given: bool = False
    ) -> Generator[UsageEvent, None, None]:
        """They have been checked. Save the state once they are stored."""
        project_in = cache(partial(project_of, roots=self._state.roots))
        for call, *_ in by_event(self._calls(progress, is_plan_given)):
            if self._state.take(call):
                if call.may_be_copy and call.parent and not self._state.has_session(call.parent):
                    mark(call.event, "may_repeat")
                call.event.project = project_in(call.folder)
                yield call.event

    def _look_at(self, place: Place, path: Path) -> None:
        status, key = path.stat(), _key_of(place.tool, os.fsencode(path))
        stamp = f"{status.st_size} {status.st_mtime_ns}"
        if path.suffix in (".db", ".sqlite"):
            with suppress(FileNotFoundError):  # SQLite writes here first
                if (ahead := Path(f"{path}-wal").stat()).st_size:
                    stamp += f" {ahead.st_size} {ahead.st_mtime_ns}"
        last = self._state.marks.get(key) or Mark()
        if last.stamp != stamp and key not in self._found:
            self._found[key] = place, stamp
            new_bytes = 1 if last.reader and not last.offset else status.st_size - last.offset
            self.logs.append(Unread(place.tool, os.fsencode(path), last, max(1, new_bytes)))

    def _calls(self, progress: Progress, is_plan_given: bool) -> Iterator[LoggedCall]:
        """Those that may be copies come last, when every original is known."""
        plan_at = cache(lambda place: TOOLS[place.tool].plan_at(place.path))
        total, done, sizes = sum(log.new_bytes for log in self.logs), 0, []
        with (
            tempfile.SpooledTemporaryFile(_WAITING_IN_MEMORY_BYTES) as waiting,
            closing(read_logs(self.logs)) as pieces,
        ):
            for log, piece in pieces:
                self._take_in(log, piece)
                plan = plan_at(self._found[_key_of(log.tool, log.path)][0])
                for event in (call.event for call in piece.calls):
                    if plan and event.subscription is None and not is_plan_given:
                        event.subscription = int(event.event_time) >= plan.began_ms
                        if event.subscription and int(event.event_time) < plan.certain_ms:
                            mark(event, "unknown_plan")
                yield from (call for call in piece.calls if not call.parent)
                if doubtful := [call for call in piece.calls if call.parent]:
                    sizes.append(waiting.write(msgspec.msgpack.encode(doubtful)))
                progress((done := done + log.new_bytes * bool(piece.mark)) / total)
            waiting.seek(0)
            for size in sizes:
                yield from _decode_calls(waiting.read(size))

    def _take_in(self, log: Unread, piece: Piece) -> None:
        place, stamp = self._found[key := _key_of(log.tool, log.path)]
        for call in piece.calls:
            if call.owner:
                self._state.note_owner(call.owner, call.likeness)
        # Where a tool names a call's kin by the call alone, there is no session to know of.
        for session in {c.owner for c in piece.calls if c.owner and c.owner != c.likeness}:
            self._state.note_session(session)
        for quota in piece.quotas:
            if quota.at_ms >= self.quotas.get(quota.name, quota).at_ms:
                self.quotas[quota.name] = quota
        if piece.failure:
            self._fail(place, log.path, piece.failure)
        if piece.skipped:
            self._note(f"Skipped {log.path.decode(errors='replace')}, {piece.skipped}")
        if piece.mark:
            piece.mark.stamp, self._state.marks[key] = stamp, piece.mark

    def _fail(self, place: Place, path: bytes, cause: str) -> None:
        message = f"{path.decode(errors='replace')}: {cause}"
        if not place.path.is_dir():
            raise BadInput(message)
        self._note(f"Skipped {message}")


def _key_of(tool: str, path: bytes) -> bytes:
    version = TOOLS[tool].reader.READING_VERSION
    return b"%b %d %b" % (tool.encode(), version, path)

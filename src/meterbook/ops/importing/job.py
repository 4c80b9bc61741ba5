"""One import: its source, what is set on each event, and its destination."""

import getpass
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from filelock import FileLock
from msgspec.structs import replace

from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.core.tags import TAG_PREFIX
from meterbook.core.text import NAME_LENGTH_MAX, clean_message, clean_name
from meterbook.core.times import LAST_MS, now_ms
from meterbook.ingest.sources.coding_tools.folders import Place
from meterbook.ingest.sources.coding_tools.scan_state import ScanState
from meterbook.ingest.sources.coding_tools.scanning import scan_logs, waiting_calls
from meterbook.ingest.sources.cpa.keeper import open_keeper
from meterbook.ingest.sources.cpa.record import Converter
from meterbook.ingest.sources.cpa.saved import read_saved
from meterbook.ingest.sources.fields import derived_id
from meterbook.ingest.sources.records import Note, Progress, Record
from meterbook.ingest.sources.table.events import TableFile
from meterbook.ingest.sources.table.row_fields import Fields, TableOptions, fixed_fields
from meterbook.ops.importing.destinations import Books, Destination
from meterbook.ops.importing.keeper_extras import take_extras
from meterbook.ops.importing.loading import Imported, import_records
from meterbook.ops.importing.overlaps import Overlaps
from meterbook.ops.importing.summary import Summary
from meterbook.storage.files import checksum_of
from meterbook.storage.log.scan import Range

ALL_TIME = (0, LAST_MS)
# The fields that `--set` may give to a source other than a table, beside tags. Such a source knows
# the other fields itself, or derives its event ids from them.
_SETTABLE = ("org_id", "account_id", "seat_id", "virtual_key_id", "project", "subscription")
# Increase this when the saved state of a reader changes its shape.
_SCAN_STATE_VERSION = 1

# Reads the source from its beginning.
Reading = Callable[[Progress, Note], Iterable[Record]]


@dataclass
class Job:
    """With no destination, the records are only checked and counted."""

    destination: Destination | None
    options: TableOptions
    within: Range
    note: Note
    replaces: bool = False
    books_anyway: bool = False
    id: str = field(default_factory=lambda: f"imp-{secrets.token_hex(6)}")

    def __post_init__(self) -> None:
        self.org_id = str(fixed_fields(self.options).get("org_id", DEFAULT_ORG))
        self.overlaps = Overlaps(self.destination, self.org_id, self.note)

    def load_file(self, format_: str, path: Path, progress: Progress) -> Imported:
        self.overlaps.count_undone()  # refuses an older server before anything is sent
        with ExitStack() as stack:
            summary = self._summary(path.name, format_)
            if not path.is_file():  # a pipe can be read only once
                copy = Path(stack.enter_context(tempfile.TemporaryDirectory())) / path.name
                with path.open("rb") as source, copy.open("wb") as target:
                    shutil.copyfileobj(source, target)
                path = copy
            summary.file_sha256 = checksum_of(path)
            if format_ == "table":
                return self._load_table(TableFile(path, self.options), summary, progress)
            fixed = self._fixed()
            keeper = stack.enter_context(open_keeper(path)) if format_ == "keeper" else None
            if keeper and isinstance(self.destination, Books):
                take_extras(self.destination.db, keeper, self.org_id, now_ms(), self.note)

            def read(progress: Progress, _: Note) -> Iterable[Record]:
                converter = Converter(self.org_id, self.options.zone)
                if keeper:
                    return _with_fields(fixed, keeper.records(converter, progress))
                return _with_fields(fixed, read_saved(path, converter, progress))

            if self.replaces:
                self._prepare(self._look(read), summary)
            return self._load(read, summary, progress)

    def log_loader(
        self, stack: ExitStack, folder: Path
    ) -> Callable[[Sequence[Place], Progress], Imported]:
        """Return a function that loads the calls which it has not loaded in any run before."""
        fixed: Fields = {"account_id": _login_name()} | self._fixed()
        destination, path = self.destination, None
        if destination and self.within == ALL_TIME:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            name = derived_id("logs", _SCAN_STATE_VERSION, destination.name, self.org_id)
            path = folder / f"{name}.db"
        lock = FileLock(f"{path}.lock") if path else nullcontext()
        with lock:
            scan_state = stack.enter_context(closing(ScanState(path)))
            if self.replaces:
                scan_state.forget_all()
            elif (undone := self.overlaps.count_undone()) is not None:
                scan_state.forget_if_undone(undone)
        # Under --watch, an unreadable file comes up in every scan. Report it only once.
        note_once = lru_cache(maxsize=1_000)(self.note)
        self.overlaps.note = note_once

        def read(progress: Progress, _: Note) -> Iterable[Record]:
            return _with_fields(fixed, waiting_calls(scan_state, progress))

        def load(places: Sequence[Place], progress: Progress) -> Imported:
            summary = self._summary("logs", " ".join(dict.fromkeys(place.tool for place in places)))
            with lock:
                last_sent = scan_state.last_sent() if path else None
                if destination and last_sent and destination.lacks(self.org_id, last_sent):
                    scan_state.forget_all()  # the books may have been restored from a backup
                scan_logs(places, scan_state, progress, note_once)
                if self.replaces or scan_state.has_waiting_without_id():
                    self._prepare(self._look(read), summary)
                result = self._load(read, summary, progress)
                scan_state.mark_sent()
            return result

        return load

    def _load_table(self, table: TableFile, summary: Summary, progress: Progress) -> Imported:
        summary.format = table.layout.name if table.layout else "table"
        if self.replaces or table.has_sums or table.may_end_in_total:
            seen = self._look(table.records)
            summary.grouping = table.grouping if table.layout and table.has_sums else None
            self._prepare(seen, summary, "export" if table.layout else "table")
        return self._load(table.records, summary, progress)

    def _look(self, read: Reading) -> Imported:
        """Read it all and store nothing, for what must be known before anything is booked."""

        def ignore(_: object) -> None:
            pass

        return import_records(None, read(ignore, ignore), self.within, ignore, self.id)

    def _prepare(self, seen: Imported, summary: Summary, source: str = "") -> None:
        self.overlaps.check(seen, summary, source, self.replaces, self.books_anyway)
        self.replaces = False

    def _load(self, read: Reading, summary: Summary, progress: Progress) -> Imported:
        records = read(progress, self.note)
        result = import_records(self.destination, records, self.within, self.note, self.id)
        self.overlaps.record(self.id, result, summary)
        return result

    def _summary(self, name: str, format_: str) -> Summary:
        field_map, fixed = self.options.fields, fixed_fields(self.options)
        options = [f"--map {name}={column}" for name, column in sorted(field_map.mapped.items())]
        options += [f"--set {n}={value}" for n, value in sorted(fixed.items()) if n != "org_id"]
        return Summary(
            name=clean_name(name),
            format=format_,
            options=clean_message(" ".join(options), NAME_LENGTH_MAX),
        )

    def _fixed(self) -> Fields:
        fixed = fixed_fields(self.options)
        if others := {name for name in fixed if not name.startswith(TAG_PREFIX)} - set(_SETTABLE):
            raise BadInput(f"--set: {min(others)} can be set only on a table's rows")
        return fixed | {"org_id": self.org_id}


def _with_fields(fixed: Fields, records: Iterable[Record]) -> Iterator[Record]:
    tags = {n.removeprefix(TAG_PREFIX): v for n, v in fixed.items() if n.startswith(TAG_PREFIX)}
    others = {name: value for name, value in fixed.items() if name in _SETTABLE}
    for place, event in records:
        if isinstance(event, UsageEvent):
            event = replace(event, **others, tags=(event.tags or {}) | tags or None)
        yield Record(place, event)


def _login_name() -> str | None:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return None

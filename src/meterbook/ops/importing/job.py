"""One import: its source, what is set on each event, and its destination."""

import getpass
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from filelock import FileLock
from msgspec.structs import replace

from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.core.times import LAST_MS, now_ms
from meterbook.ingest.sources.coding_tools.folders import Place
from meterbook.ingest.sources.coding_tools.scan_state import ScanState
from meterbook.ingest.sources.coding_tools.scanning import read_logs
from meterbook.ingest.sources.cpa.keeper import open_keeper
from meterbook.ingest.sources.cpa.record import Converter
from meterbook.ingest.sources.cpa.saved import read_saved
from meterbook.ingest.sources.fields import derived_id
from meterbook.ingest.sources.records import Note, Progress, Record
from meterbook.ingest.sources.table.events import Fields, TableOptions, fixed_fields, read_table
from meterbook.ops.importing.destinations import Books, Destination
from meterbook.ops.importing.keeper_extras import take_extras
from meterbook.ops.importing.loading import Imported, import_records
from meterbook.storage.log.scan import Range

ALL_TIME = (0, LAST_MS)
# The fields that `--set` may give to a source other than a table. Such a source knows the other
# fields itself, or derives its event ids from them.
_SETTABLE = ("org_id", "account_id", "seat_id", "virtual_key_id", "project", "subscription")
# Increase this when the saved state of a reader changes its shape.
_SCAN_STATE_VERSION = 1


@dataclass
class Job:
    """With no destination, the records are only checked and counted."""

    destination: Destination | None
    options: TableOptions
    within: Range
    note: Note

    @property
    def org_id(self) -> str:
        return str(fixed_fields(self.options).get("org_id", DEFAULT_ORG))

    def load_file(self, format_: str, path: Path, progress: Progress) -> Imported:
        if format_ == "table":
            return self._load(read_table(path, self.options, progress, self.note))
        fixed = self._fixed()
        converter = Converter(self.org_id, self.options.zone)
        if format_ == "cpa":
            return self._load(_with_fields(fixed, read_saved(path, converter, progress)))
        with open_keeper(path) as keeper:
            if isinstance(self.destination, Books):
                take_extras(self.destination.db, keeper, self.org_id, now_ms(), self.note)
            return self._load(_with_fields(fixed, keeper.records(converter, progress)))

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
        # Under --watch, an unreadable file comes up in every scan. Report it only once.
        note_once = lru_cache(maxsize=1_000)(self.note)

        def load(places: Sequence[Place], progress: Progress) -> Imported:
            with lock:
                last_sent = scan_state.last_sent() if path else None
                if destination and last_sent and destination.lacks(self.org_id, last_sent):
                    scan_state.forget_all()  # the books may have been restored from a backup
                result = self._load(
                    _with_fields(fixed, read_logs(places, scan_state, progress, note_once))
                )
                scan_state.mark_sent()
            return result

        return load

    def _load(self, records: Iterable[Record]) -> Imported:
        return import_records(self.destination, records, self.within, self.note)

    def _fixed(self) -> Fields:
        fixed = fixed_fields(self.options)
        if others := fixed.keys() - set(_SETTABLE):
            raise BadInput(f"--set: {min(others)} can be set only on a table's rows")
        return fixed | {"org_id": self.org_id}


def _with_fields(fixed: Fields, records: Iterable[Record]) -> Iterator[Record]:
    for place, event in records:
        yield Record(place, replace(event, **fixed) if isinstance(event, UsageEvent) else event)


def _login_name() -> str | None:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return None

"""One import: its source, what is set on each event, and its destination."""

import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path

from filelock import FileLock

from meterbook.books.owners.directory import name_upstreams
from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.core.tags import TAG_PREFIX
from meterbook.core.text import NAME_LENGTH_MAX, clean_message, clean_name
from meterbook.core.times import now_ms
from meterbook.ingest.sources.coding_tools.scan_state import ScanState
from meterbook.ingest.sources.coding_tools.scanning import Scan
from meterbook.ingest.sources.coding_tools.tools import Place
from meterbook.ingest.sources.cpa.keeper import open_keeper
from meterbook.ingest.sources.cpa.record import Converter
from meterbook.ingest.sources.cpa.saved import read_saved
from meterbook.ingest.sources.records import Note, Progress, Record
from meterbook.ingest.sources.table.events import TableFile
from meterbook.ingest.sources.table.row_fields import Fields, TableOptions, fixed_fields
from meterbook.ops.importing.destinations import Books, Destination, Remote
from meterbook.ops.importing.following import ALL_TIME, Terms, follow, state_path
from meterbook.ops.importing.history import Description
from meterbook.ops.importing.keeper_extras import take_extras
from meterbook.ops.importing.logs import forget_if_lost, load_logs, login_name
from meterbook.ops.importing.overlaps import Overlaps, replace_earlier, summary_of
from meterbook.ops.importing.storing import Held, Imported, import_records, setter_of
from meterbook.ops.importing.summary import Summary
from meterbook.storage.files import checksum_of
from meterbook.storage.log.scan import Range

# The fields that `--set` may give to a source other than a table, beside tags. Such a source knows
# the other fields itself, or derives its event ids from them.
_SETTABLE = ("org_id", "account_id", "seat_id", "virtual_key_id", "project", "subscription")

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
    # For a dry run that replaces: the books that are asked what would change.
    previewed: Books | Remote | None = None
    id: str = field(default_factory=lambda: f"imp-{secrets.token_hex(6)}")

    def __post_init__(self) -> None:
        self.org_id = str(fixed_fields(self.options).get("org_id", DEFAULT_ORG))
        # Under --watch, an unreadable file comes up in every scan. Report it only once.
        self._note_once, self._has_begun = lru_cache(maxsize=1_000)(self.note), False
        self.overlaps = Overlaps(
            self.destination, self.org_id, self._note_once, self.replaces, self.books_anyway
        )
        self._held = Held() if self.replaces else None

    def load_file(self, format_: str, path: Path, progress: Progress) -> Imported:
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

            names: dict[str, str] = {}

            def read(progress: Progress, _: Note) -> Iterable[Record]:
                converter = Converter(self.org_id, self.options.zone)
                converter.upstream_names = names
                if keeper:
                    return _with_fields(fixed, keeper.records(converter, progress))
                return _with_fields(fixed, read_saved(path, converter, progress))

            if self.replaces:
                self._prepare(self._look(read), summary)
            result = self._load(read, summary, progress)
            if names and isinstance(self.destination, Books):
                name_upstreams(self.destination.db, self.org_id, names, now_ms)
            return result

    def load_logs(self, places: Sequence[Place], folder: Path, progress: Progress) -> Imported:
        """Load the calls that no run has loaded before. `folder` keeps what that takes."""
        fixed: Fields = {"account_id": login_name()} | self._fixed()
        terms = Terms(self.id, self.org_id, self.within, tuple(sorted(fixed.items())))
        present = [place for place in places if place.path.exists()]
        summary = self._summary("logs", " ".join(dict.fromkeys(place.tool for place in present)))
        if self.replaces:
            seen = load_logs(self._held, terms, Scan(present, ScanState(), _ignore), _ignore)
        if not (destination := self.destination):
            if self.replaces:
                self._prepare(replace(seen, uses=set()), summary)
            return load_logs(None, terms, Scan(present, ScanState(), self._note_once), progress)
        path = state_path(folder, destination.name, self.org_id, self.within)
        with FileLock(f"{path}.lock"):
            state = self._scan_state(destination, path)
            if self.replaces:
                self._prepare(replace(seen, uses=set()), summary)
                state.undone_imports = self.overlaps.count_undone() or 0
            scan = Scan(present, state, self._note_once)
            result = load_logs(destination, terms, scan, progress)
            if scan.logs:
                state.save()
        self.overlaps.record(self.id, result, summary)
        if (
            isinstance(destination, Books)
            and self.within[1] == ALL_TIME[1]
            and not destination.has_erased(self.org_id, str(fixed["account_id"]))
        ):
            tools = {place.tool for place in present}
            kept = [place for place in places if place.tool in tools]
            follow(
                folder,
                destination.name,
                kept,
                terms,
                adds=bool(result.first_ms or not state.last_sent),
            )
        return result

    def _scan_state(self, destination: Destination, path: Path) -> ScanState:
        state = ScanState(path)
        if (released := path.with_suffix(".db")).exists():
            state.within = self.within
            state.convert(released)
        # An import that goes on watching must not bring back what is undone meanwhile.
        undone = None if self._has_begun else self.overlaps.count_undone()
        if (
            self.replaces
            or state.within != self.within
            or undone not in (None, state.undone_imports)
        ):
            state.forget_calls()
        forget_if_lost(destination, self.org_id, state)
        state.within, self._has_begun = self.within, True
        state.undone_imports = state.undone_imports if undone is None else undone
        return state

    def _load_table(self, table: TableFile, summary: Summary, progress: Progress) -> Imported:
        summary.format = table.layout.name if table.layout else "table"
        needs_a_look = table.has_sums or table.may_end_in_total or table.names_orgs
        if self.replaces or needs_a_look or self.overlaps.may_repeat():
            seen = self._look(table.records)
            summary.grouping = table.grouping if table.layout and table.has_sums else None
            source = "export" if table.layout else "table"
            self._prepare(seen, summary, source, partial(self._rows_in, table.records))
        return self._load(table.records, summary, progress)

    def _look(self, read: Reading) -> Imported:
        """Read it all and store nothing, for what must be known before anything is booked."""
        return import_records(self._held, read(_ignore, _ignore), self.within, _ignore, self.id)

    def _rows_in(self, read: Reading, shared: Range) -> Held:
        within = max(shared[0], self.within[0]), min(shared[1], self.within[1])
        import_records(held := Held(), read(_ignore, _ignore), within, _ignore, self.id)
        return held

    def _prepare(
        self,
        seen: Imported,
        summary: Summary,
        source: str = "",
        rows_in: Callable[[Range], Held] | None = None,
    ) -> None:
        self.overlaps.check(seen, summary, source, rows_in)
        if self._held and (books := self.destination or self.previewed):
            described = Description(summary_of(seen, summary), org_id=self.org_id)
            is_whole, commit = not seen.out_of_range, bool(self.destination)
            replace_earlier(books, described, self._held, is_whole, commit, self.note)
        self.replaces, self._held = False, None

    def _load(self, read: Reading, summary: Summary, progress: Progress) -> Imported:
        records = read(progress, self.note)
        result = import_records(self.destination, records, self.within, self.note, self.id)
        self.overlaps.record(self.id, result, summary)
        return result

    def _summary(self, name: str, format_: str) -> Summary:
        field_map, fixed = self.options.fields, fixed_fields(self.options)
        marks = {"date-order": self.options.date_order, "decimal-mark": self.options.decimal_mark}
        options = [f"--{name} {value}" for name, value in marks.items() if value]
        options += [f"--map {name}={column}" for name, column in sorted(field_map.mapped.items())]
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
    with_fields = setter_of(fixed)
    for place, event in records:
        yield Record(place, with_fields(event) if isinstance(event, UsageEvent) else event)


def _ignore(_: object) -> None:
    pass

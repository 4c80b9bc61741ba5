"""Runs an import, and reports how it went."""

import re
import shlex
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from datetime import datetime, tzinfo
from functools import partial
from pathlib import Path
from typing import NoReturn

from meterbook.cli.options import say
from meterbook.cli.output import count, printable, progress_bar
from meterbook.cli.usage_table import print_summary
from meterbook.core.calendar import Calendar, calendar_for
from meterbook.core.errors import BadInput, NotFound, Unavailable
from meterbook.core.scope import SERVICE
from meterbook.core.system.settings import Settings
from meterbook.core.times import now_ms
from meterbook.ingest.sources.coding_tools.tools import Place, unread_tools, usual_places
from meterbook.ingest.sources.fields import derived_id
from meterbook.ingest.sources.records import Progress
from meterbook.ops.importing.destinations import Books, Remote, Server
from meterbook.ops.importing.following import FOLDER
from meterbook.ops.importing.history import Description
from meterbook.ops.importing.job import Job
from meterbook.ops.importing.overlaps import try_describing
from meterbook.ops.importing.storing import Imported
from meterbook.ops.importing.summary import Summary
from meterbook.ops.opening import first_calendar, open_books, store_unknown_keys
from meterbook.reports.stats.diagnostics import Diagnostics, diagnostics
from meterbook.reports.stats.query import RangeSelection
from meterbook.storage.installation import read_installation
from meterbook.transport.outbox.collector import HttpCollector
from meterbook.transport.outbox.dead_letters import DEAD_LETTERS

_WATCH_SECONDS = 2
# The counts in diagnostics that rise when an event is not booked as it was given.
_WARNINGS = {
    "dead_letters": "Dead letters (see: meterbook dead-letters list)",
    "retrying_events": "Not booked yet, and to be tried again",
    "open_reviews": "To be reviewed (see: meterbook reviews list)",
    "duplicates": "Counted once, though another source has them too",
    "conflicts": "Left out, since a different event is stored under the same id",
}
# The same for the requests that are booked, but not as an exact amount.
_FLAWS = {
    "unpriced": "Unpriced (run: meterbook prices update, then meterbook ledger settle --commit)",
    "approximate": "Approximate (see: meterbook export requests --only approximate)",
    "inconsistent": "Inconsistent, and charged on their counts as they stand",
}


def _requests_that_are(flaw: str, state: Diagnostics | None) -> int:
    return int(getattr(state.quality, flaw) or 0) if state and state.quality else 0


def log_places(path: Path | None, format_: str | None, may_appear: bool) -> list[Place]:
    if path and format_:
        return [Place(format_, path)]
    for tool, folder in ({} if format_ else unread_tools()).items():
        say(printable(f"Found {tool} in {folder}, whose logs Meterbook cannot read."))
    usual = [place for place in usual_places() if format_ in (None, place.tool)]
    if not (may_appear or any(place.path.is_dir() for place in usual)):
        raise NotFound(f"there are no logs in {', '.join(str(place.path) for place in usual)}")
    return usual


class UnknownZone(tzinfo):
    """Stands for the zone of a server that did not answer. It stops a time that has no other."""

    def utcoffset(self, _: datetime | None) -> NoReturn:
        raise Unavailable(
            "a time has no zone, and the server did not tell the books'; check --to and --token, "
            "or give --timezone"
        )

    dst = tzname = utcoffset


def open_server(
    stack: ExitStack, settings: Settings, url: str, token: str, is_dry: bool
) -> tuple[Server | None, Calendar | None]:
    """The calendar is that of the server's books, unless the settings name a zone."""
    if not re.match(r"https?://[^/\s]", url):
        raise BadInput("--to: must begin with http:// or https://")
    # This also refuses an older server before anything is sent.
    findings = try_describing(Remote(url, token), Description(Summary()))
    zone = settings.timezone or (findings and findings.timezone)
    calendar = calendar_for(zone, "timezone") if zone else None
    if is_dry:
        return None, calendar
    collector = HttpCollector(url.rstrip("/"), token)
    folder = settings.folder / FOLDER / derived_id("wal", collector.url)
    return stack.enter_context(closing(Server(collector, folder))), calendar


def open_own_books(
    stack: ExitStack, settings: Settings, is_dry: bool
) -> tuple[Books | None, Calendar]:
    if is_dry and not settings.may_have_books:
        return None, first_calendar(settings)
    db = stack.enter_context(open_books(settings))
    if settings.unknown_keys and not is_dry:
        store_unknown_keys(db, settings.unknown_keys)
    with db.read() as tx:
        calendar = read_installation(tx).calendar
    return None if is_dry else Books(db, now_ms), calendar


def open_previewed(
    stack: ExitStack, settings: Settings, url: str | None, token: str | None
) -> Books | Remote | None:
    if url:
        return Remote(url, token or "")
    if not settings.may_have_books:
        return None
    return Books(stack.enter_context(open_books(settings)), now_ms)


class Run:
    def __init__(self, job: Job, calendar: Calendar) -> None:
        self.job, self._calendar, self.has_failed = job, calendar, False
        self._rejected, self._problem, self._has_stored = 0, "", False

    def load_file(self, format_: str, path: Path) -> None:
        self._load(path.name, "row", lambda progress: self.job.load_file(format_, path, progress))
        self._deliver()

    def load_logs(self, places: list[Place], folder: Path, watch: bool) -> None:
        for place in places:
            if place.path.exists():
                say(printable(f"{place.path}: {count(len(place.files()), 'log')}"))
        load = partial(self.job.load_logs, places, folder)
        self._load("Logs", "new call", load)
        self._report()
        if not watch:
            self._deliver()
            return
        say("Watching for new calls. Ctrl-C stops.")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            while True:
                self._watch(lambda: load(lambda _: None))
                time.sleep(_WATCH_SECONDS)

    def say_how_to_undo(self, url: str | None, data: str | None) -> None:
        if self._has_stored and self.job.destination:
            where = (
                ["--to", url, "--token", "ADMIN_TOKEN"] if url else ["--data", data] * bool(data)
            )
            arguments = shlex.join([self.job.id, *map(str, where)])
            say(printable(f"To undo this import: meterbook imports undo {arguments}"))

    def _watch(self, load: Callable[[], Imported]) -> None:
        try:
            if (result := load()).read:
                self._has_stored = True
                say(self._summary(result, "new call"))
            self._deliver()
            self._problem = ""
        except Unavailable as error:
            if str(error) != self._problem:
                self.job.note(str(error))
            self._problem = str(error)

    def _load(self, title: str, noun: str, load: Callable[[Progress], Imported]) -> None:
        before = self._diagnostics()
        with progress_bar(printable(title)) as progress:
            result = load(progress)
        self.has_failed, self._has_stored = result.rejected > 0, bool(result.first_ms)
        say(self._summary(result, noun))
        if result.first_ms and result.last_ms:
            first, last = (self._calendar.local(ms) for ms in (result.first_ms, result.last_ms))
            say(
                f"They hold {count(result.tokens, 'token')}, from {first:%Y-%m-%d %H:%M:%S} "
                f"to {last:%Y-%m-%d %H:%M:%S} ({self._calendar.name})."
            )
        after = self._diagnostics()
        for currency, number in sorted(result.currencies.items()):
            if after and currency != after.meta.currency:
                say(
                    printable(
                        f"Amounts in {currency}, where the books are in {after.meta.currency}: "
                        f"{number:,}. "
                        "Unless it can be converted, such a call is priced from its usage."
                    )
                )
        for name, meaning in _WARNINGS.items():
            if before and (more := getattr(after, name) - getattr(before, name)) > 0:
                say(f"{meaning}: {more:,}")
        for name, meaning in _FLAWS.items():
            if (more := _requests_that_are(name, after) - _requests_that_are(name, before)) > 0:
                say(f"{meaning}: {more:,}")

    def _summary(self, result: Imported, noun: str) -> str:
        valid = result.read - result.rejected - result.out_of_range
        parts = [f"{valid:,} sound, none stored"]
        if isinstance(self.job.destination, Books):
            parts = [f"{result.added:,} added", f"{valid - result.added:,} already there"]
        elif self.job.destination:
            parts = [f"{valid:,} for the server"]
        parts.append(f"{result.rejected:,} rejected")
        if result.out_of_range:
            parts.append(f"{result.out_of_range:,} outside the range")
        return f"Read {count(result.read, noun)}: {', '.join(parts)}."

    def _diagnostics(self) -> Diagnostics | None:
        if isinstance(books := self.job.destination, Books):
            return diagnostics(books.db, SERVICE, RangeSelection(), now_ms())
        return None

    def _report(self) -> None:
        if isinstance(books := self.job.destination, Books):
            print_summary(books.db, self.job.org_id)

    def _deliver(self) -> None:
        if isinstance(server := self.job.destination, Server):
            server.deliver()
            if more := server.rejected_count() - self._rejected:
                self.job.note(
                    f"The server rejected {count(more, 'call')}; is --org the token's org? "
                    f"The reasons are in {server.folder / DEAD_LETTERS}"
                )
                self._rejected, self.has_failed = self._rejected + more, True

"""Keeps an import from counting what the books already have, or says that it may."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, islice

from msgspec.structs import replace

from meterbook.books.admin.replacing import ROWS_MAX, Replacement, Row
from meterbook.books.admin.undoing import Undone, UndoRequest
from meterbook.core.errors import Conflict, MeterbookError, NotFound
from meterbook.core.money import from_micros
from meterbook.core.times import MINUTE_MS
from meterbook.ingest.sources.records import Note
from meterbook.ops.importing.destinations import Books, Destination, Remote, undo_whole
from meterbook.ops.importing.history import Description, Findings
from meterbook.ops.importing.storing import Held, Imported
from meterbook.ops.importing.summary import Summary
from meterbook.storage.log.scan import Range

_WAIT_SECONDS = 60


@dataclass
class Overlaps:
    destination: Destination | None
    org_id: str
    note: Note
    # If so, an earlier import that is alike has only the rows left that this one does not hold.
    is_replacing: bool = False
    books_anyway: bool = False

    def count_undone(self) -> int | None:
        """None if that cannot be known now."""
        findings = self._try(Description(Summary(), org_id=self.org_id))
        return findings.undone_imports if findings else None

    def may_repeat(self) -> bool:
        findings = self._try(Description(Summary(), org_id=self.org_id))
        return bool(findings and findings.standing_imports)

    def check(
        self, seen: Imported, summary: Summary, source: str, rows_in: Callable[[Range], Held] | None
    ) -> None:
        """Before anything is booked. `rows_in` reads a table again."""
        if self.destination is None or self.books_anyway:
            return
        whole, shared = summary_of(seen, summary), list[Range]()
        for org_id in sorted(seen.orgs):
            asked = Description(whole, org_id=org_id, uses=list(seen.uses))
            findings = self.destination.describe(asked) if seen.uses else self._try(asked)
            if findings and seen.uses:
                _refuse_doubled_sums(findings, source, self.is_replacing)
            if findings and findings.is_behind:
                self._wait_for_earlier(asked)
            if findings and not self.is_replacing:
                _refuse_alike(findings)
                shared += filter(None, [findings.shared_ms])
        if shared and rows_in:
            self._refuse_repeats(whole, rows_in((min(shared)[0], max(end for _, end in shared))))

    def _wait_for_earlier(self, asked: Description) -> None:
        """Rows can be compared only with those that the books show."""
        for _ in range(_WAIT_SECONDS):
            if isinstance(self.destination, Books):
                self.destination.project()
            if not ((findings := self._try(asked)) and findings.is_behind):
                return
            time.sleep(1)
        raise Conflict(
            "nothing was booked, because an earlier table of the same days is still being booked, "
            "and may have some of these rows. Try again once the server has caught up"
        )

    def _refuse_repeats(self, summary: Summary, held: Held) -> None:
        for org_id, page in _pages_of(held):
            findings = self._try(Description(summary, org_id=org_id, rows=page))
            if findings and (repeat := findings.repeat):
                example = f"such as that of {repeat.at:%Y-%m-%d %H:%M:%S} UTC"
                raise _as_repeat(repeat.import_id, f"some of these rows, {example}")

    def record(self, import_id: str, result: Imported, summary: Summary) -> None:
        """Afterwards: keep the summary, and name any import that this one seems to repeat."""
        whole = summary_of(result, summary)
        found = [self._try(Description(whole, import_id, org_id)) for org_id in sorted(result.orgs)]
        for each in (e for one in found if one and not self.is_replacing for e in one.alike):
            if not (each.has_same_ids or self.books_anyway):
                problem = "so its rows may now count twice"
            elif each.has_same_ids and not each.has_same_options:
                problem = "which had other options, and whose rows stand as they were"
            else:
                continue
            self.note(
                f"Warning: this looks like the earlier import {each.id}, {problem}. To keep only "
                f"this one, run it again with --replace; or run: meterbook imports undo {each.id}"
            )

    def _try(self, description: Description) -> Findings | None:
        return try_describing(self.destination, description) if self.destination else None


def try_describing(books: Books | Remote, description: Description) -> Findings | None:
    """A server may be down. The calls themselves are kept for it all the same."""
    try:
        return books.describe(description)
    except NotFound:
        raise Conflict("--to: is not a Meterbook server of this version; upgrade it") from None
    except MeterbookError:
        return None


def replace_earlier(
    books: Books | Remote, new: Description, held: Held, is_whole: bool, commit: bool, note: Note
) -> None:
    """Say what earlier imports lose, and take it back. `is_whole` if no range left rows out."""
    alike = books.describe(new).alike
    repeated = [each.id for each in alike if not each.has_same_ids]
    regrouped = [each.id for each in alike if each.is_regrouped]
    # Read in another way, the same file's rows may no longer be known one by one.
    same = [each.id for each in alike if each.is_same_file and is_whole]

    def by_rows(commit: bool) -> Iterator[Undone]:
        for org_id, page in _pages_of(held):
            yield books.replace(Replacement(page, repeated, regrouped, org_id, commit))

    def by_files(commit: bool) -> Iterator[Undone]:
        return (undo_whole(books, each, UndoRequest(new.org_id, commit=commit)) for each in same)

    calls, micros = max(
        (sum(p.removed + p.reverted for p in parts), sum(p.spend_delta_micros for p in parts))
        for parts in (list(by_rows(False)), list(by_files(False)))
    )
    if not calls:
        note("No earlier import has booked any of these rows, so nothing is taken back.")
    else:
        note(
            f"Of the calls that earlier imports booked, this one holds {calls:,} again. They "
            f"{'are' if commit else 'would be'} taken back first, which changes spend by "
            f"{from_micros(micros):+,f}. All other calls stay."
        )
    if commit:
        deque(chain(by_rows(True), by_files(True)), maxlen=0)


def summary_of(seen: Imported, summary: Summary) -> Summary:
    span = {"first_ms": seen.first_ms or 0, "last_ms": seen.last_ms or 0}
    sampler = seen.sampler
    return replace(summary, samples=sampler.samples(), has_own_ids=sampler.has_own_ids, **span)


def _pages_of(held: Held) -> Iterator[tuple[str, list[Row]]]:
    """Each org's rows, in order of time. Rows are compared by the minute, so none is divided."""
    for org_id, rows in held.rows.items():
        rows.sort(key=lambda row: row.event_ms)
        page: list[Row] = []
        for _, of_minute in groupby(rows, lambda row: row.event_ms // MINUTE_MS):
            while more := list(islice(of_minute, ROWS_MAX)):  # unless it alone fills a page
                if len(page) + len(more) > ROWS_MAX:
                    yield org_id, page
                    page = []
                page += more
        yield org_id, page


def _refuse_alike(findings: Findings) -> None:
    for each in findings.alike:
        if each.has_same_ids and each.is_same_file:
            return  # any repeat of an older one was allowed then
        if not each.has_same_ids and (each.is_same_file or each.is_table):
            raise _as_repeat(each.id, "these rows")


def _as_repeat(import_id: str, which: str) -> Conflict:
    return Conflict(
        f"nothing was booked, because the earlier import {import_id} has {which}, read in another "
        "way. To keep only this copy, add --replace. If these are other calls, add --anyway"
    )


def _refuse_doubled_sums(findings: Findings, source: str, replaces: bool) -> None:
    leaving = {"table", "export"} if replaces and findings.alike else set()
    others = [
        name or "the first release" for name in findings.sources if name not in {source, *leaving}
    ]
    regrouped = [each.id for each in findings.alike if each.is_regrouped and not replaces]
    if findings.has_released_rows:
        cause = (
            "an earlier version imported a table of these days by a mapping, perhaps this export"
        )
    elif others:
        cause = (
            f"the books already have this provider's calls on these days, from: {', '.join(others)}"
        )
    elif regrouped:
        cause = f"the import {regrouped[0]} has these days, grouped in another way (see --replace)"
    else:
        return
    raise Conflict(
        f"nothing was booked, because {cause}. To compare the books with the provider's figures, "
        "run: meterbook bills load FILE, and meterbook reconcile. If these are other calls, add "
        "--anyway"
    )

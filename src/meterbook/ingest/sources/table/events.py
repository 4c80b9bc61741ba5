"""Turns a table's rows into usage events."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha256
from itertools import chain, islice
from pathlib import Path

import msgspec

from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.doubts import mark
from meterbook.core.errors import BadInput
from meterbook.core.events.event import ROW_ID_PREFIX, UsageEvent
from meterbook.ingest.sources.bills.layouts import bill_layout_of
from meterbook.ingest.sources.fields import status_code
from meterbook.ingest.sources.records import Copies, Note, Progress, Record
from meterbook.ingest.sources.table import mapping, totals
from meterbook.ingest.sources.table.cells import read_outcome
from meterbook.ingest.sources.table.executions import ExecutionRows
from meterbook.ingest.sources.table.exports import ExportRows
from meterbook.ingest.sources.table.files import Table, date_order_of, open_table
from meterbook.ingest.sources.table.layouts import EXECUTIONS, layout_of
from meterbook.ingest.sources.table.row_fields import (
    CellReader,
    Fields,
    TableOptions,
    as_event,
    fixed_fields,
    in_ms,
)

# Defaults are left out, so spelling one out changes no id. The org and the revision are left out
# because they are already a part of the event's key.
_NOT_IN_ID = {("request_status", "success"), ("subscription", False), ("generate", True)}

_IN_ID = frozenset(mapping.FIELDS) - {"org_id", "revision"}
_ROWS_LOOKED_AT = 1_000


class TableFile:
    """A file that can be read more than once. With `--map`, it is never taken for an export."""

    def __init__(self, path: Path, options: TableOptions) -> None:
        self._path, self._options, self._fixed = path, options, fixed_fields(options)
        self._is_plain = bool(options.fields.mapped) or "event_time" in self._fixed
        with self._open(lambda _: None) as table:
            self.layout = None if self._is_plain else layout_of(table.columns)
            given = {} if self.layout else options.fields.columns_by_field(table.columns)
            time = self.layout.columns["event_time"] if self.layout else given.get("event_time", "")
            if time and not options.date_order:
                self._options = replace(options, date_order=date_order_of(table, time))
        self.names_orgs = "org_id" in given
        bill = (
            None
            if self._is_plain or self.layout or "event_time" in given
            else bill_layout_of(table.columns)
        )
        if bill and bill.name != "table":
            raise BadInput(f"{path.name}: is a bill, and not usage; run: meterbook bills load FILE")
        self.has_sums = (
            self.layout.has_sums if self.layout else "request_count" in (*given, *self._fixed)
        )
        self.may_end_in_total = self.layout is not EXECUTIONS and totals.may_end_in_total(path)
        # Once it has been read: what an export's rows are grouped by.
        self.grouping = ""

    def records(self, progress: Progress, note: Note) -> Iterator[Record]:
        with self._open(progress) as table, closing(Copies()) as seen:
            unused = [] if self.layout else self._options.fields.check(table.columns)
            records = self._records(table, seen, note)
            first = list(islice(records, _ROWS_LOOKED_AT))
            totals.check_total_column(first, unused)
            if unused:
                note(f"Columns not used: {', '.join(repr(name[:40]) for name in unused[:30])}")
            # One row with more cached tokens than input shows that the input leaves them out.
            events, doubtful = [e for _, e in first if isinstance(e, UsageEvent)], 0
            is_shown = any(0 < (e.input_tokens or 0) < _cached(e) for e in events)
            for record in chain(first, records):
                if not is_shown and isinstance(e := record.event, UsageEvent) and _may_include(e):
                    mark(e, "unknown_cache")
                    doubtful += 1
                yield record
        if doubtful:
            note(
                f"Rows that do not say whether their input includes the cached tokens: {doubtful:,}"
                ". To say, add --replace --set input_includes_cache=true, or false"
            )

    def _open(self, progress: Progress) -> AbstractContextManager[Table]:
        def is_header(cells: list[str]) -> bool:
            return self._options.fields.is_header(cells) or bool(
                not self._is_plain and layout_of(cells)
            )

        return open_table(self._path, is_header, progress)

    def _records(self, table: Table, seen: Copies, note: Note) -> Iterator[Record]:
        cell_reader = CellReader(self._options, table.decimal_mark, table.is_typed)
        export: ExportRows | ExecutionRows | None = None
        if self.layout is EXECUTIONS:
            export = ExecutionRows(cell_reader)
        elif self.layout:
            export = ExportRows(self.layout, table.columns, cell_reader)
        # A total can be checked only if it is the last row, and every other row could be read.
        tally, total = totals.Tally() if self.may_end_in_total else None, None
        for place, row in table.rows:
            try:
                if isinstance(row, BadInput):
                    raise row
                if export:
                    event = export.event_of(fields := export.fields_of(row), self._fixed, seen)
                else:
                    event = self._event(fields := self._fields_of(row, cell_reader), seen)
            except BadInput as error:
                if isinstance(row, dict) and totals.is_total_row(row):
                    note(f"{place}: is a row of totals, and was skipped")
                    total = (
                        place,
                        {c: text for c, text in row.items() if text[:1] in "$€£0123456789"},
                    )
                else:
                    tally = None
                    yield Record(place, error)
                continue
            if tally:
                tally.add(fields)
            total = None
            if event:
                yield Record(place, event)
        if tally and total:
            stated = (
                export.fields_of(total[1]) if export else self._fields_of(total[1], cell_reader)
            )
            tally.check(total[0], {f: v for f, v in stated.items() if f not in self._fixed})
        self.grouping = " ".join(sorted(export.grouping)) if export else ""

    def _fields_of(self, row: dict[str, str], cell_reader: CellReader) -> Fields:
        fields = dict(self._fixed)
        for field, column in self._options.fields.columns_by_field(row).items():
            cell_reader.read(fields, field, column, row[column])
        return fields

    def _event(self, fields: Fields, copies: Copies) -> UsageEvent:
        if "event_time" not in fields:
            raise BadInput("event_time: is empty")
        if "event_id" not in fields:
            fields["event_id"] = _row_id(fields, copies)
        if word := fields.get("request_status"):
            fields["request_status"] = outcome = read_outcome(word)
            if outcome == "failed":
                fields.setdefault("http_status_code", status_code(word[:3]))
        fields["source"] = "table"
        return as_event(fields, self._options.zone)


def _cached(e: UsageEvent) -> int:
    read = e.cache_read_input_tokens or e.cached_input_tokens or 0
    return read + (e.cache_creation_input_tokens or 0)


def _may_include(e: UsageEvent) -> bool:
    is_said = e.input_includes_cache is not None or e.total_tokens
    return not is_said and 0 < _cached(e) <= (e.input_tokens or 0)


def _row_id(fields: Fields, copies: Copies) -> str:
    """An id made of a digest of the row, and of which copy of that row this is in the file.

    The recipe is frozen. To change it would book every imported row a second time.
    """
    content = {
        # A time without a zone goes into the id as written, so a change of zone leaves the id
        # alone.
        field: in_ms(value, UTC) if isinstance(value, datetime) else value
        for field, value in fields.items()
        if field in _IN_ID
        and (field, value) not in _NOT_IN_ID
        and (value or field not in mapping.COUNTS)
    }
    digest = sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:24]
    copy = copies.count(digest + str(fields.get("org_id", DEFAULT_ORG)))
    return f"{ROW_ID_PREFIX}{digest}-{copy}"

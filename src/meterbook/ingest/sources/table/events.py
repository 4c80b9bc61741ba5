"""Turns a table's rows into usage events."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from hashlib import sha256
from pathlib import Path
from unicodedata import normalize

import msgspec

from meterbook.core.digests import secret_digest
from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.errors import BadInput
from meterbook.core.events.decoding import explain
from meterbook.core.events.event import BILLABLE_AMOUNT_MAX, UsageEvent
from meterbook.core.money import check_decimal, plain
from meterbook.core.text import clean_message, is_storable, redact
from meterbook.core.times import to_ms
from meterbook.ingest.sources.copies import Copies
from meterbook.ingest.sources.records import Note, Progress, Record
from meterbook.ingest.sources.table import cells, mapping
from meterbook.ingest.sources.table.files import open_table
from meterbook.ingest.sources.table.mapping import FieldMap

_OUTCOMES = ("success", "failed", "error", "canceled", "cancelled", "rejected")
_ODD_OUTCOMES_NOTED_MAX = 10
# Defaults are left out, so spelling one out changes no id. The org and the revision are left out
# because they are already a part of the event's key.
_NOT_IN_ID = {("request_status", "success"), ("subscription", False), ("generate", True)}

Fields = dict[str, object]


@dataclass(frozen=True)
class TableOptions:
    fields: FieldMap
    zone: tzinfo
    date_order: cells.DateOrder | None = None
    decimal_mark: str | None = None


def read_table(
    path: Path, options: TableOptions, progress: Progress, note: Note
) -> Iterator[Record]:
    fixed, odd = fixed_fields(options), set[str]()
    with open_table(path, options.fields.is_header, progress) as table, closing(Copies()) as seen:
        if unused := options.fields.check(table.columns):
            note(f"Columns not used: {', '.join(repr(name[:40]) for name in unused[:30])}")
        for place, row in table.rows:
            try:
                if isinstance(row, BadInput):
                    raise row
                fields = dict(fixed)
                for field, column in options.fields.columns_by_field(row).items():
                    _read_cell(fields, field, column, row[column], options, table.decimal_mark)
                event = _event(fields, options.zone, seen)
            except BadInput as error:
                yield Record(place, error)
                continue
            if event.request_status not in _OUTCOMES and len(odd) < _ODD_OUTCOMES_NOTED_MAX:
                odd.add(clean_message(event.request_status, 40))
            yield Record(place, event)
    if odd:
        note(f"These outcomes are not 'success', and count as failed: {str(sorted(odd))[1:-1]}")


def fixed_fields(options: TableOptions) -> Fields:
    fixed: Fields = {}
    for field, text in options.fields.fixed.items():
        _read_cell(fixed, field, f"--set {field}", text, options, ".")
    return fixed


def _read_cell(
    fields: Fields, field: str, column: str, text: str, options: TableOptions, mark: str | None
) -> None:
    if not is_storable(text):
        raise BadInput(f"{column}: is not UTF-8 text; save the file with that encoding")
    if text.lower() in (cells.NO_NAME if field in mapping.NAMES else cells.NO_VALUE):
        return
    try:
        if field in mapping.WHOLE_NUMBERS:
            fields[field] = cells.read_count(text, options.decimal_mark, mark)
        elif field in mapping.TIMES:
            fields[field] = cells.read_time(text, options.date_order)
        elif field in mapping.DURATIONS:
            fields[field] = float(cells.read_number(text, options.decimal_mark, mark))
        elif field in mapping.BOOLEANS:
            fields[field] = cells.read_boolean(text)
        elif field == "billable_amount":
            amount = cells.read_number(text, options.decimal_mark, mark)
            fields[field] = plain(amount)
            check_decimal("as an amount", amount, BILLABLE_AMOUNT_MAX)
        elif field in mapping.MAY_BE_KEYS and redact(text) == "[redacted]":
            fields[field] = secret_digest(text)
        else:
            # macOS can save é as two characters; it must stay the same name, and the same row.
            fields[field] = normalize("NFC", text.lower() if field in mapping.WORDS else text)
    except BadInput as error:
        raise BadInput(f"{column}: {clean_message(text, 40)!r} {error}") from None


def _event(fields: Fields, zone: tzinfo, copies: Copies) -> UsageEvent:
    if "event_time" not in fields:
        raise BadInput("event_time: is empty")
    if "event_id" not in fields:
        fields["event_id"] = _row_id(fields, copies)
    for field in mapping.TIMES:
        if isinstance(moment := fields.get(field), datetime):
            fields[field] = _in_ms(moment, zone)
    try:
        return msgspec.convert(
            {"org_id": DEFAULT_ORG, "request_status": "success", **fields}, UsageEvent
        )
    except msgspec.ValidationError as error:
        raise BadInput(explain(error)) from None


def _in_ms(moment: datetime, zone: tzinfo) -> int:
    return to_ms(moment if moment.tzinfo else moment.replace(tzinfo=zone))


def _row_id(fields: Fields, copies: Copies) -> str:
    """An id made of a digest of the row, and of which copy of that row this is in the file.

    The recipe is frozen. To change it would book every imported row a second time.
    """
    content = {
        # A time without a zone goes into the id as written, so a change of zone leaves the id
        # alone.
        field: _in_ms(value, UTC) if isinstance(value, datetime) else value
        for field, value in fields.items()
        if field not in ("org_id", "revision")
        and (field, value) not in _NOT_IN_ID
        and (value or field not in mapping.COUNTS)
    }
    digest = sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:24]
    return f"row-{digest}-{copies.count(digest + str(fields.get('org_id', DEFAULT_ORG)))}"

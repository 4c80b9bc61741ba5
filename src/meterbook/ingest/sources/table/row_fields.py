"""Reads a row's cells as the fields of an event."""

from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any
from unicodedata import normalize

import msgspec

from meterbook.core.digests import secret_digest
from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.errors import BadInput
from meterbook.core.events.decoding import explain
from meterbook.core.events.event import BILLABLE_AMOUNT_MAX, UsageEvent
from meterbook.core.money import check_decimal, plain
from meterbook.core.tags import TAG_PREFIX
from meterbook.core.text import clean_message, decode_text, redact
from meterbook.core.times import to_ms
from meterbook.ingest.sources.table import cells, mapping
from meterbook.ingest.sources.table.mapping import FieldMap

Fields = dict[str, Any]

_NAMES = frozenset((*mapping.NAMES, *mapping.EXTRA_NAMES))
_WHOLE_NUMBERS = frozenset((*mapping.WHOLE_NUMBERS, *mapping.EXTRA_NUMBERS))
_IDS = frozenset(("event_id", "request_id", "response_id", *mapping.MAY_BE_KEYS))
# The currency that an amount's own symbol gave. It is apart, because it is no part of a row's id.
_SYMBOL = "symbol"


@dataclass(frozen=True)
class TableOptions:
    fields: FieldMap
    zone: tzinfo
    date_order: cells.DateOrder | None = None
    decimal_mark: str | None = None


@dataclass(frozen=True)
class CellReader:
    """The last two say what the kind of file implies, as a `Table` has them."""

    options: TableOptions
    usual_mark: str | None = "."
    is_typed: bool = True

    def read(self, fields: Fields, field: str, column: str, text: str) -> None:
        """Set the field, unless the cell has no value."""
        is_name = field in _NAMES or field.startswith(TAG_PREFIX)
        if decode_text(text, column).lower() in (cells.NO_NAME if is_name else cells.NO_VALUE):
            return
        try:
            if field == "billable_amount":
                text, symbol = cells.without_symbol(text)
                fields |= {_SYMBOL: symbol} if symbol else {}
            fields[field] = self._value(field, text)
        except BadInput as error:
            raise BadInput(f"{column}: {clean_message(text, 40)!r} {error}") from None

    def _value(self, field: str, text: str) -> object:
        marks = self.options.decimal_mark, self.usual_mark
        if field in _WHOLE_NUMBERS:
            return cells.read_count(text, *marks, self.is_typed)
        if field in mapping.TIMES:
            return cells.read_time(text, self.options.date_order)
        if field in mapping.DURATIONS:
            return float(cells.read_number(text, *marks))
        if field in mapping.BOOLEANS:
            return cells.read_boolean(text)
        if field == "billable_amount":
            amount = cells.read_number(text, *marks)
            check_decimal("as an amount", amount, BILLABLE_AMOUNT_MAX)
            return plain(amount)
        if field.startswith("units."):
            is_count = field.endswith("_tokens")
            return (
                cells.read_count(text, *marks, self.is_typed)
                if is_count
                else cells.read_number(text, *marks)
            )
        if field == "request_status":
            cells.read_outcome(text)  # the word itself is a part of the row's id
        if field in _IDS:
            cells.check_id(text)
        if field in mapping.MAY_BE_KEYS and redact(text) == "[redacted]":
            return secret_digest(text)
        # macOS can save é as two characters; it must stay the same name, and the same row.
        return normalize("NFC", text.lower() if field in mapping.WORDS else text)


def fixed_fields(options: TableOptions) -> Fields:
    fixed: Fields = {}
    for field, text in options.fields.fixed.items():
        CellReader(options).read(fixed, field, f"--set {field}", text)
    return fixed


def as_event(fields: Fields, zone: tzinfo) -> UsageEvent:
    """The row's id has been made by now, so that no tidying here can change it."""
    given: Fields = {"org_id": DEFAULT_ORG, "request_status": "success"}
    for field, value in fields.items():
        if "." in field:
            outer, _, name = field.partition(".")
            given.setdefault("tags" if outer == "tag" else outer, {})[name] = value
        elif isinstance(value, datetime):
            given[field] = in_ms(value, zone)
        else:
            is_name = field in _NAMES and isinstance(value, str)
            given[field] = cells.with_plain_spaces(value) if is_name else value
    for field in mapping.EXTRA_NUMBERS:
        given[field] = given.get(field) or None
    # The collector leaves out a tag that is past a limit, and keeps the row.
    tags = given.pop("tags", None)
    if currency := fields.get("currency") or fields.get(_SYMBOL):
        given["currency"] = cells.CURRENCIES.get(currency, currency)
    if region := fields.get("region"):
        given["price_context"] = {"region": region}
    try:
        event = msgspec.convert(given, UsageEvent)
    except msgspec.ValidationError as error:
        raise BadInput(explain(error)) from None
    event.tags = tags
    return event


def in_ms(moment: datetime, zone: tzinfo) -> int:
    return to_ms(moment if moment.tzinfo else moment.replace(tzinfo=zone))

"""Reads a bill from a file. A row that cannot be read fails all of it, as a part would mislead."""

import re
from datetime import UTC
from functools import partial
from pathlib import Path

from meterbook.core.errors import BadInput
from meterbook.core.text import clean_message, clean_name, decode_text
from meterbook.ingest.sources.bills.bill import Bill, model_in_line_item
from meterbook.ingest.sources.bills.layouts import BillLayout, bill_layout_of
from meterbook.ingest.sources.table import cells
from meterbook.ingest.sources.table.files import date_order_of, open_table
from meterbook.ingest.sources.table.mapping import bare
from meterbook.ingest.sources.table.row_fields import in_ms
from meterbook.ingest.sources.table.totals import is_total_row

_AI_CATEGORY = "ai and machine learning"
# A marketplace files these under other categories.
_AI_SERVICE = re.compile(r"bedrock|openai|vertex ai|\b(?:claude|gemini)\b")
_ZERO = re.compile(r"-?0(?:[.,]0*)?(?:E[-+]?\d+)?", re.IGNORECASE)
_CLOUDS = {"amazon": "aws", "microsoft": "azure", "google": "google"}


def read_bill(
    path: Path, provider: str | None, order: cells.DateOrder | None, mark: str | None
) -> Bill:
    """`provider` overrules the file's own."""
    bill = Bill()
    opened = partial(open_table, path, lambda header: bool(bill_layout_of(header)), lambda _: None)
    with opened() as table:
        if (layout := bill_layout_of(table.columns)) is None:
            raise BadInput(
                "the file is not a cost export of Anthropic or OpenAI, a FOCUS file, or a table "
                "with the columns day, model and amount"
            )
        order = order or date_order_of(table, layout.day)
    with opened() as table:
        for place, row in table.rows:
            try:
                if isinstance(row, BadInput):
                    raise row
                _add(bill, _Row(row), layout, provider, order, (mark, table.decimal_mark))
            except BadInput as error:
                if not (isinstance(row, dict) and is_total_row(row)):
                    raise BadInput(f"{place}: {error}") from None
    if not bill.charges:
        raise BadInput("the bill has no rows" + " for AI services" * (layout.name == "focus"))
    return bill


class _Row:
    def __init__(self, row: dict[str, str]) -> None:
        self._cells = {bare(column): text for column, text in row.items()}

    def __getitem__(self, columns: str) -> str:
        found = (self._cells.get(bare(column), "") for column in columns.split("|") if column)
        text = next((each for each in found if each.lower() not in (*cells.NO_VALUE, "--")), "")
        return cells.with_plain_spaces(decode_text(text, columns.partition("|")[0]))


def _add(
    bill: Bill,
    row: _Row,
    layout: BillLayout,
    provider: str | None,
    order: cells.DateOrder | None,
    marks: tuple[str | None, str | None],
) -> None:
    label, named = row[layout.label], row[layout.provider] or layout.usual_provider
    if layout.name == "focus":
        # A cloud's bill has all its other services too.
        service = row["ServiceName"].lower()
        is_ai = row["ServiceCategory"].lower() in ("", _AI_CATEGORY) or _AI_SERVICE.search(service)
        if not is_ai:
            bill.other_services[clean_name(row["ServiceName"] or row["ServiceCategory"])] += 1
            return
        # On a marketplace, the provider that a row names can be the model's maker.
        named = (
            "aws" if "bedrock" in service else _CLOUDS.get(named.lower().partition(" ")[0], named)
        )
        label = row["x_Model"] or f"{row['ServiceName']} {row['ChargeDescription']}".strip()
    elif layout.name == "openai":
        label = model_in_line_item(label)
    elif layout.name == "anthropic" and row["cost_type"].lower() not in ("", "token", "tokens"):
        label = row["cost_type"]
    if not (provider or named):
        raise BadInput("provider: the file does not name it; give --provider")
    column, text = layout.day, row[layout.day]
    try:
        at_ms = in_ms(cells.read_time(text, order), UTC)
        column, text = layout.amount, cells.with_minus(row[layout.amount])
        text, symbol = cells.without_symbol(text)
        text = cells.with_minus(text)
        if label and not text:
            raise BadInput("is not an amount; write 0 if nothing was billed")
        amount = None if not text or _ZERO.fullmatch(text) else cells.read_number(text, *marks)
    except BadInput as error:
        raise BadInput(f"{column.partition('|')[0]}: {clean_message(text, 40)!r} {error}") from None
    currency = row[layout.currency].lower() or symbol or layout.usual_currency
    bill.add(provider or named, at_ms, label, amount, cells.CURRENCIES.get(currency, currency))

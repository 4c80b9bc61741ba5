"""Reads a file from `export executions`. Each row keeps its id, its cost and its amount."""

import re
from datetime import UTC

import msgspec

from meterbook.core.doubts import SENDERS_DOUBT
from meterbook.core.errors import BadInput
from meterbook.core.events.event import TEXT_LENGTH_MAX, UsageEvent
from meterbook.core.money import from_micros
from meterbook.core.text import decode_text
from meterbook.ingest.sources.records import Copies
from meterbook.ingest.sources.table import cells
from meterbook.ingest.sources.table.row_fields import CellReader, Fields, as_event

# Each is a column, and after a colon its field, if that has another name.
_TEXTS = """event_id request_id response_id account:account_id seat:seat_id key:virtual_key_id
    model alias:requested_model project provider:provider_code upstream:credential_id
    protocol:protocol_type tier:service_tier endpoint:request_path outcome:request_status source
    client session:session_id error_code quality:usage_quality currency"""
_COUNTS = """revision http_status_code ttft_ms latency_ms input_tokens output_tokens
    reasoning_tokens cache_read_tokens:cache_read_input_tokens request_count
    cache_write_tokens:cache_creation_input_tokens web_searches:web_search_requests
    cache_write_1h_tokens:cache_creation_1h_input_tokens amount_micros:charged_micros cost_micros"""
# In CSV, this keeps a spreadsheet from running a text as a formula.
_GUARD = re.compile("""(?:^|(?<=[;\t\r\n]))'(?=[\\s"]*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r])""")
_decode_object = msgspec.json.Decoder(dict[str, str | int | float], float_hook=str).decode


class ExecutionRows:
    grouping: frozenset[str] = frozenset()

    def __init__(self, cell_reader: CellReader) -> None:
        self._cells = cell_reader

    def fields_of(self, row: dict[str, str]) -> Fields:
        row = {"_".join(column.lower().split()): text for column, text in row.items()}
        marks = self._cells.options.decimal_mark, self._cells.usual_mark
        fields: Fields = {
            "input_includes_cache": False,
            "subscription": row.get("plan") == "subscription",
        }
        for column, _, field in (each.partition(":") for each in _TEXTS.split()):
            if text := decode_text(row.get(column, ""), column):
                fields[field or column] = text if self._cells.is_typed else _GUARD.sub("", text)
        try:
            cells.check_id(row[column := "event_id"])
            for column in ("event_time", "occurred_at"):
                fields[column] = cells.read_time(row[column], self._cells.options.date_order)
            for column, _, field in (each.partition(":") for each in _COUNTS.split()):
                if row.get(column):
                    fields[field or column] = cells.read_count(
                        row[column], *marks, self._cells.is_typed
                    )
            for column, prefix in (("tags", "tag"), ("units", "units")):
                text = row.get(column) or "{}"
                own = _decode_object(text if self._cells.is_typed else _GUARD.sub("", text))
                fields |= {f"{prefix}.{name}": value for name, value in own.items()}
        except (BadInput, ValueError, KeyError, msgspec.DecodeError):
            raise BadInput(f"{column}: is not as `export executions` writes it") from None
        if "charged_micros" not in fields:
            raise BadInput("amount_micros: is empty")
        cost_micros = fields.pop("cost_micros", fields["charged_micros"])
        if row.get("unpriced", "").lower() != "true" and row.get("quality") != "unmeasured":
            fields["billable_amount"] = from_micros(cost_micros)
        if doubt := row.get("approximate_reason"):
            fields[f"price_context.{SENDERS_DOUBT}"] = doubt[:TEXT_LENGTH_MAX]
        return fields

    def event_of(self, fields: Fields, fixed: Fields, _: Copies) -> UsageEvent:
        return as_event(fields | fixed, UTC)

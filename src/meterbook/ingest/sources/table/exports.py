"""Reads the rows of a provider's export, by its layout."""

import re
from datetime import UTC, datetime

from meterbook.core.errors import BadInput
from meterbook.core.events.event import UsageEvent
from meterbook.core.events.usage import usage_of
from meterbook.ingest.sources.fields import derived_id
from meterbook.ingest.sources.records import Copies
from meterbook.ingest.sources.table import mapping
from meterbook.ingest.sources.table.layouts import Layout
from meterbook.ingest.sources.table.row_fields import CellReader, Fields, as_event, in_ms

_ADDED_UP = (*mapping.COUNTS, "billable_amount")
# An export from before this column existed means the same, and must give the same id.
_USUAL = {("service_tier", "default")}


class ExportRows:
    def __init__(self, layout: Layout, header: list[str], cell_reader: CellReader) -> None:
        self._layout, self._cells = layout, cell_reader
        own = {mapping.bare(column): column for column in header}

        def present(names: str) -> list[str]:
            return [own[name] for name in map(mapping.bare, names.split("|")) if name in own]

        self._columns = {field: present(names) for field, names in layout.columns.items()}
        self._meanings = [(c, m) for name, m in layout.meanings.items() for c in present(name)]
        # The fields that the rows so far are grouped by.
        self.grouping: set[str] = set()

    def fields_of(self, row: dict[str, str]) -> Fields:
        fields: Fields = {}
        meant = dict(self._layout.fixed)
        for column, meanings in self._meanings:
            for pattern, given in meanings.items():
                meant |= given if re.search(pattern, row.get(column, "").lower()) else {}
        for field, columns in self._columns.items():
            for column in () if field in meant else columns:
                if field in fields and field not in _ADDED_UP:
                    break
                earlier, text = fields.pop(field, None), row.get(column, "")
                if text != "--" and (field, text) not in _USUAL:
                    self._cells.read(fields, field, column, text)
                if earlier is not None:
                    fields[field] = fields.get(field, 0) + earlier
                elif field == "billable_amount" and column != columns[0] and not fields.get(field):
                    fields.pop(field, None)  # a further cost of 0 does not make an unknown one 0
        for field, text in meant.items():
            self._cells.read(fields, field, field, text)
        return fields

    def event_of(self, fields: Fields, fixed: Fields, copies: Copies) -> UsageEvent | None:
        """None for a day on which nothing was used. `fixed` changes no id."""
        if "event_time" not in fields:
            raise BadInput(f"{self._layout.columns['event_time'].partition('|')[0]}: is empty")
        layout, at = self._layout, fields["event_time"]
        named = {f: fields[f] for f in layout.identity.split() if f in fields}
        named = {f: in_ms(v, UTC) if isinstance(v, datetime) else v for f, v in named.items()}
        event = as_event(fields | fixed | {"event_id": "-", "source": "export"}, UTC)
        if layout.has_sums:
            usage = usage_of(event)
            if usage.is_empty and not (event.request_count or event.billable_amount):
                return None
            event.is_sum = True
            more = sum(int(quantity) for _, quantity in usage.units) + usage.web_searches
            event.revision = usage.total_tokens + more + (event.request_count or 0)
            self.grouping |= named.keys() & {"model", *mapping.MAY_BE_KEYS, "project"}
            self.grouping |= {"hour"} if at.hour or at.minute else set()
        digest = derived_id(layout.name, sorted(named.items()))
        event.event_id = f"{digest}-{copies.count(digest)}"
        return event

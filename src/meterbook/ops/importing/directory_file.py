"""Reads names and teams from a table. It needs the column id, and may have kind, name and team."""

from pathlib import Path
from unicodedata import normalize

import msgspec

from meterbook.books.owners.directory import CHANGES_MAX, Change, check_change
from meterbook.core.errors import BadInput
from meterbook.core.events.decoding import explain
from meterbook.core.text import decode_text
from meterbook.ingest.sources.table.cells import read_boolean
from meterbook.ingest.sources.table.files import open_table


def read_directory_file(path: Path) -> list[Change]:
    """An empty cell changes nothing. If any row is bad, the whole file is refused."""
    changes: list[Change] = []
    with open_table(path, lambda cells: "id" in map(str.lower, cells), lambda _: None) as table:
        columns = [column.lower() for column in table.columns if column]
        if (
            "id" not in columns
            or len(set(columns)) < len(columns)
            or {*columns} - {*Change.__struct_fields__}
        ):
            raise BadInput(
                f"{path.name}: the columns must be id and any of kind, name, team and deleted, "
                f"each once; it has {', '.join(repr(column[:40]) for column in columns[:10])}"
            )
        for place, row in table.rows:
            try:
                changes.append(_change(row))
            except BadInput as error:
                raise BadInput(f"{path.name}: {place}: {error}") from None
            if len(changes) > CHANGES_MAX:
                raise BadInput(f"{path.name}: has more than {CHANGES_MAX:,} rows")
    if not changes:
        raise BadInput(f"{path.name}: has no rows")
    return changes


def _change(row: dict[str, str] | BadInput) -> Change:
    if isinstance(row, BadInput):
        raise row
    cells = {n.lower(): normalize("NFC", decode_text(t, n)) for n, t in row.items() if n and t}
    deleted = read_boolean(cells["deleted"]) if "deleted" in cells else None
    fields = {**cells, "kind": cells.get("kind", "account").lower(), "deleted": deleted}
    try:
        change = msgspec.convert(fields, Change)
    except msgspec.ValidationError as error:
        raise BadInput(explain(error)) from None
    check_change("", change)
    return change

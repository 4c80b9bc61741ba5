"""Reads names and teams from a table. It needs the column id, and may have kind, name and team."""

from difflib import get_close_matches
from pathlib import Path
from unicodedata import normalize

import msgspec

from meterbook.books.owners.directory import CHANGES_MAX, Change, check_change
from meterbook.core.errors import BadInput
from meterbook.core.events.decoding import explain
from meterbook.core.text import decode_text
from meterbook.ingest.sources.records import Note
from meterbook.ingest.sources.table.cells import check_id, read_boolean, with_plain_spaces
from meterbook.ingest.sources.table.files import open_table

_COLUMNS = Change.__struct_fields__


def read_directory_file(path: Path, note: Note = lambda _: None) -> list[Change]:
    """An empty cell changes nothing. If any row is bad, the whole file is refused."""
    changes: list[Change] = []
    with open_table(path, lambda cells: "id" in map(str.lower, cells), lambda _: None) as table:
        columns = [column.lower() for column in table.columns if column]
        unused = [column for column in columns if column not in _COLUMNS]
        # A staff list has many other columns, but one that resembles ours is probably mistyped.
        missing = [column for column in _COLUMNS if column not in columns]
        is_mistyped = any(get_close_matches(column, missing, cutoff=0.75) for column in unused)
        if "id" in missing or is_mistyped or any(columns.count(each) > 1 for each in _COLUMNS):
            raise BadInput(
                f"{path.name}: the columns must be id and any of kind, name, team and deleted, "
                f"each once; it has {', '.join(repr(column[:40]) for column in columns[:10])}"
            )
        if unused:
            note(f"Columns not used: {', '.join(repr(column[:40]) for column in unused[:30])}")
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
    cells = {
        name.lower(): with_plain_spaces(normalize("NFC", decode_text(text, name)))
        for name, text in row.items()
        if text and name.lower() in _COLUMNS
    }
    try:
        check_id(cells.get("id", ""))
    except BadInput as error:
        raise BadInput(f"id: {error}") from None
    deleted = read_boolean(cells["deleted"]) if "deleted" in cells else None
    fields = {**cells, "kind": cells.get("kind", "account").lower(), "deleted": deleted}
    try:
        change = msgspec.convert(fields, Change)
    except msgspec.ValidationError as error:
        raise BadInput(explain(error)) from None
    check_change("", change)
    return change

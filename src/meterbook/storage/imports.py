"""Which imports there have been, and which raw events each of them holds."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from sqlalchemy import delete, select, update

from meterbook.storage.event_queue import oldest_pending
from meterbook.storage.schema import import_rows, imports
from meterbook.storage.transaction import Transaction

State = Literal["standing", "undoing", "undone"]


class ImportName(NamedTuple):
    import_id: str
    org_id: str


class OpenImport(NamedTuple):
    import_no: int
    state: State


def open_imports(
    tx: Transaction, names: Collection[ImportName], now_ms: int
) -> dict[ImportName, OpenImport]:
    """Record those that are new. All are locked, so that no undo can begin until the commit."""
    if not names:
        return {}
    key = (imports.c.import_id, imports.c.org_id)
    wanted = select(*key, imports.c.import_no, imports.c.state).where(tx.among(key, names))
    if new := sorted(set(names) - {row[:2] for row in tx.rows(wanted)}):
        numbered = zip(tx.next_ids(imports, len(new)), new, strict=True)
        rows = [(n, org, id_, "standing", "", now_ms, 0, 0) for n, (id_, org) in numbered]
        tx.insert_new(imports, rows, ["import_id", "org_id"])
    found = tx.rows(wanted.order_by(imports.c.import_no).with_for_update())
    return {ImportName(*row[:2]): OpenImport(*row[2:]) for row in found}


def is_being_booked(tx: Transaction, org_id: str, import_ids: Collection[str]) -> bool:
    """Whether the projector has yet to reach some events of these imports."""
    if not (import_ids and (oldest := oldest_pending(tx))):
        return False
    named = imports.c.org_id == org_id, tx.one_of(imports.c.import_id, import_ids)
    own = import_rows.c.import_no.in_(select(imports.c.import_no).where(*named))
    waiting = select(import_rows.c.ods_id).where(own, import_rows.c.ods_id >= oldest.ods_id)
    return tx.row(waiting.limit(1)) is not None


def holders_of(tx: Transaction, ods_ids: Collection[int]) -> dict[int, set[int]]:
    """The imports that hold each raw event. An event that is there for good is left out."""
    found: dict[int, set[int]] = {}
    wanted = select(import_rows).where(tx.one_of(import_rows.c.ods_id, ods_ids))
    for import_no, ods_id in tx.rows(wanted) if ods_ids else ():
        found.setdefault(ods_id, set()).add(import_no)
    return found


def note_holders(
    tx: Transaction, added: Mapping[int, int], repeated: Collection[tuple[int, int]]
) -> None:
    """Both give a raw event, and the import that brought it or its copy. Number 0 is no import."""
    held = holders_of(tx, {ods_id for ods_id, _ in repeated}).keys() | added.keys()
    rows = {(no, ods_id) for ods_id, no in (*added.items(), *repeated) if no and ods_id in held}
    tx.insert_new(import_rows, sorted(rows))
    # A live sender has been told that these are stored, so no undo may take them away.
    if for_good := {ods_id for ods_id, no in repeated if not no and ods_id in held}:
        tx.execute(delete(import_rows).where(tx.one_of(import_rows.c.ods_id, for_good)))
    for column, numbers in (("added", added.values()), ("repeated", [no for _, no in repeated])):
        for import_no, count in Counter(filter(None, numbers)).items():
            counted = update(imports).values({column: imports.c[column] + count})
            tx.execute(counted.where(imports.c.import_no == import_no))

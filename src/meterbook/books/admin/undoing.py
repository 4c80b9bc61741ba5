"""Undoes an import: each execution becomes what its other raw events make of it.

The keys of the import's events are freed, so the same rows can be imported again, as new
executions. Nothing leaves the ledger or the log.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, structs
from sqlalchemy import ColumnElement, delete, select, update

from meterbook.books.admin.entries import Reason
from meterbook.books.projector.context import Loaded, load_for
from meterbook.books.projector.decide import revised
from meterbook.core.errors import Conflict, NotFound
from meterbook.core.events.decoding import decode_checked
from meterbook.core.events.event import UsageEvent
from meterbook.core.execution import Execution
from meterbook.core.paging import Paging, cursor_of
from meterbook.core.scope import Scope
from meterbook.core.text import Name, check_name, check_storable
from meterbook.core.times import Clock
from meterbook.storage import lookup
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.event_keys import Key, free_keys, keep_collectors_out, keys_of
from meterbook.storage.event_queue import discard, unprojected_among
from meterbook.storage.holds import store_holds
from meterbook.storage.imports import holders_of
from meterbook.storage.installation import read_installation
from meterbook.storage.log.head import Head, begin_booking, read_head
from meterbook.storage.raw_events import remove_events, stored_events
from meterbook.storage.schema import (
    conflicts,
    import_rows,
    imports,
    undone_events,
)
from meterbook.storage.transaction import Transaction

_PAGE_SIZE = 2_000


class UndoRequest(Struct, forbid_unknown_fields=True):
    """A preview unless `commit` is true. One call looks at about `limit` rows."""

    org_id: Name | None = None
    commit: bool = False
    reason: Reason | None = None
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 20_000
    cursor: str | None = None


class Undone(Struct):
    """Executions that leave the totals; that go back to earlier figures; that stay, since another
    import holds them too; and of other sources, that count again."""

    committed: bool
    removed: int = 0
    reverted: int = 0
    kept: int = 0
    restored: int = 0
    spend_delta_micros: int = 0
    next_cursor: str | None = None


class _Page(NamedTuple):
    ods_ids: list[int]
    # By event id: its execution, if it has one; the keys to free; and its other projected events.
    executions: dict[str, Execution]
    freed: dict[str, list[Key]]
    others: dict[str, list[tuple[int, UsageEvent]]]
    unprojected: set[int]


def undo_import(
    db: Database, scope: Scope, import_id: str, request: UndoRequest, clock: Clock
) -> Undone:
    """Each page commits by itself, and takes its rows off the import, so a second run resumes."""
    scope.require("admin")
    check_storable("reason", request.reason)
    org_id, result = scope.org_or_all(request.org_id), Undone(request.commit)
    these = [imports.c.import_id == check_name("id", import_id)]
    these += [imports.c.org_id == org_id] if org_id else []
    if request.commit and not request.cursor:
        _check_whole(db, these)
    with db.write() if request.commit else db.read() as tx:
        found = tx.rows(
            select(imports.c.import_no, imports.c.org_id).where(*these).order_by("import_no")
        )
        if request.commit:
            begun = (
                update(imports).where(*these, imports.c.state == "standing").values(state="undoing")
            )
            for row in tx.rows(begun.returning(imports.c.org_id)):
                record_change(
                    tx, scope, row.org_id, "ledger.undo", import_id, reason=request.reason
                )
    if not found:
        raise NotFound("id: there is no such import; see: meterbook imports list")
    after, left = Paging(cursor=request.cursor).after(tuple[int, int]) or (0, 0), request.limit
    reason = request.reason or f"undid the import {import_id}"
    for import_no, own_org in [row for row in found if row[0] >= after[0]]:
        after = max(after, (import_no, 0))
        while left > 0:
            with db.write(background=True) if request.commit else db.read() as tx:
                head = begin_booking(tx, clock) if request.commit else read_head(tx)
                if request.commit:  # or a copy could be acknowledged just as its key is freed
                    keep_collectors_out(tx)
                page = _load(tx, own_org, *after, min(left, _PAGE_SIZE))
                loaded, holds = _decide(tx, head, page, {}, reason, result)
                if request.commit:
                    _store(tx, page, loaded, holds)
                    _let_go(tx, import_no, page.ods_ids)
            if not page.ods_ids:
                break
            after, left = (import_no, page.ods_ids[-1]), left - len(page.ods_ids)
        else:
            result.next_cursor = cursor_of(after)
            break
    return result


def _check_whole(db: Database, these: Sequence[ColumnElement[bool]]) -> None:
    """If an event that it needs has been deleted, fail before a part has been undone."""
    with db.read() as tx:
        if read_installation(tx).has_deleted_events:
            for import_no, org_id in tx.rows(
                select(imports.c.import_no, imports.c.org_id).where(*these)
            ):
                ods_ids = [0]
                while ods_ids := _load(tx, org_id, import_no, ods_ids[-1], _PAGE_SIZE).ods_ids:
                    pass


def take_back(
    tx: Transaction, head: Head, org_id: str, heirs: Mapping[str, str], commit: bool
) -> Undone:
    """Undo these events, whichever imports hold them. Each has the id of the one to replace it."""
    result, page = Undone(commit), _load_events(tx, org_id, heirs, bool)
    loaded, holds = _decide(tx, head, page, heirs, "replaced by a new import", result)
    if commit:
        holders = holders_of(tx, [key.ods_id for own in page.freed.values() for key in own])
        _store(tx, page, loaded, holds)
        for import_no in set[int]().union(*holders.values()):
            if not tx.row(select(import_rows).where(import_rows.c.import_no == import_no).limit(1)):
                _let_go(tx, import_no, [])
    return structs.replace(result, kept=0)


def _load(tx: Transaction, org_id: str, import_no: int, after_id: int, limit: int) -> _Page:
    rows = select(import_rows.c.ods_id).where(import_rows.c.import_no == import_no)
    ods_ids = list(
        tx.values(rows.where(import_rows.c.ods_id > after_id).order_by("ods_id").limit(limit))
    )
    firsts = {e.fact_id: e for e in lookup.by_id(tx, ods_ids)}
    _keep_passes_together(ods_ids, firsts, is_full=len(ods_ids) == limit)
    later = _events(tx, [ods_id for ods_id in ods_ids if ods_id not in firsts])
    event_ids = {(firsts.get(n) or later[n]).event_id for n in ods_ids}
    page = _load_events(tx, org_id, event_ids, lambda holders: holders == {import_no}, after_id)
    return page._replace(ods_ids=ods_ids)


def _load_events(
    tx: Transaction,
    org_id: str,
    event_ids: Collection[str],
    is_freed: Callable[[set[int]], bool],
    after_id: int = 0,
) -> _Page:
    """`is_freed` is given the imports that hold a raw event."""
    keys = {
        event_id: sorted(own, key=lambda key: key.ods_id)
        for (_, event_id), own in keys_of(tx, [(org_id, name) for name in event_ids]).items()
    }
    key_ids = [key.ods_id for own in keys.values() for key in own]
    holders, unprojected = holders_of(tx, key_ids), unprojected_among(tx, key_ids)
    freed = {
        event_id: [k for k in keys.get(event_id, ()) if is_freed(holders.get(k.ods_id, set()))]
        for event_id in event_ids
    }
    # An event with several revisions is dealt with once, on the page that has its first.
    freed = {name: own for name, own in freed.items() if not own or own[0].ods_id > after_id}
    staying = [
        key.ods_id
        for event_id, own in keys.items()
        for key in own
        if freed.get(event_id) and key not in freed[event_id] and key.ods_id not in unprojected
    ]
    # An erasure may have hidden the id that was asked for, so each is found by its key.
    names = {key.ods_id: event_id for event_id, own in keys.items() for key in own}
    others: dict[str, list[tuple[int, UsageEvent]]] = {}
    for ods_id, event in sorted(_events(tx, staying).items()):
        others.setdefault(names[ods_id], []).append((ods_id, event))
    stored = lookup.by_event(tx, {(org_id, event_id) for event_id, own in freed.items() if own})
    return _Page([], {names[e.fact_id]: e for e in stored}, freed, others, unprojected)


def _keep_passes_together(ods_ids: list[int], firsts: dict[int, Execution], is_full: bool) -> None:
    """Leave the last reply to the next page. A preview cannot see across pages that it is gone."""
    replies = [firsts[n].response_id if n in firsts else "" for n in ods_ids]
    if is_full and replies[-1] and replies[0] != replies[-1]:
        while replies[len(ods_ids) - 1] == replies[-1]:
            del firsts[ods_ids.pop()]


def _events(tx: Transaction, ods_ids: Sequence[int]) -> dict[int, UsageEvent]:
    stored = stored_events(tx, ods_ids) if ods_ids else {}
    if len(stored) < len(ods_ids):
        raise Conflict("id: the import cannot be undone, since raw_days has deleted events of it")
    return {ods_id: decode_checked(raw) for ods_id, raw in stored.items()}


def _decide(
    tx: Transaction, head: Head, page: _Page, heirs: Mapping[str, str], reason: str, result: Undone
) -> tuple[Loaded, dict[int, int]]:
    """The changes, and what each of the proxy's executions that remain holds from now on."""
    events = [event for others in page.others.values() for _, event in others]
    loaded = load_for(tx, head, events, list(page.executions.values()))
    calls, holds = loaded.calls, dict[int, int]()
    result.kept += sum(not keys for keys in page.freed.values())
    result.removed += sum(
        bool(keys) and name not in page.executions for name, keys in page.freed.items()
    )
    for event_id in sorted(page.executions, key=lambda name: page.freed[name][0].ods_id):
        old, others = calls.latest(page.executions[event_id].fact_id), page.others.get(event_id, [])
        fullest = max((event for _, event in others), key=lambda e: e.revision or 0, default=None)
        if fullest is None:
            result.removed += 1
        elif (fullest.revision or 0) == old.revision:
            result.kept += 1
        else:
            result.reverted += 1
        if fullest and others[0][1].source == "proxy":
            holds[others[0][0]] = fullest.hold_micros or 0
        if fullest and old.fact_id in dict(others):
            if (fullest.revision or 0) != old.revision:
                calls.change(old, revised(old, fullest, loaded.prices), "undo", reason)
            continue
        calls.undo(old, heirs.get(event_id, event_id), reason)
        if fullest:  # another import has revised it, and now gives it its owner and its labels too
            new = loaded.first_projection(*others[0])
            calls.change(None, revised(new, fullest, loaded.prices), "undo", reason)
    calls.finish()
    aside = {n for n, e in calls.before.items() if e.set_aside == "duplicate"}
    result.restored += sum(
        n in aside and not e.set_aside for n, e in calls.change_set.changed.items()
    )
    result.spend_delta_micros += sum(entry.spend_delta_micros for entry in calls.change_set.entries)
    return loaded, holds


def _store(tx: Transaction, page: _Page, loaded: Loaded, holds: dict[int, int]) -> None:
    loaded.calls.store(tx)
    store_holds(tx, holds)
    keys = [key for own in page.freed.values() for key in own]
    freed = {key.ods_id for key in keys}
    free_keys(tx, keys)
    tx.execute(delete(conflicts).where(tx.one_of(conflicts.c.ods_id, freed)))
    # An event that was never projected is a part of nothing, and need not be kept.
    discard(tx, freed & page.unprojected)
    remove_events(tx, freed & page.unprojected)
    tx.insert(undone_events, [(ods_id,) for ods_id in sorted(freed - page.unprojected)])
    tx.execute(delete(import_rows).where(tx.one_of(import_rows.c.ods_id, freed)))


def _let_go(tx: Transaction, import_no: int, ods_ids: list[int]) -> None:
    """The import holds these rows no more. With none, it has been undone whole."""
    own = (import_rows.c.import_no == import_no, tx.one_of(import_rows.c.ods_id, ods_ids))
    tx.execute(delete(import_rows).where(*own))
    if not ods_ids:
        tx.execute(update(imports).where(imports.c.import_no == import_no).values(state="undone"))

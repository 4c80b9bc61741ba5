"""Stores and reads names and teams. Every change is appended, and the latest stands."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs
from sqlalchemy import ColumnElement, Select, func, select, tuple_

from meterbook.books.owners.teams import read_teams
from meterbook.core.errors import BadInput, Conflict
from meterbook.core.paging import Page, Paging
from meterbook.core.scope import READERS, SERVICE, Scope
from meterbook.core.teams import Teams
from meterbook.core.text import Name, check_storable
from meterbook.core.times import Clock, to_datetime
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.erasures import allow_again, anonymous_ids, refuse_erased
from meterbook.storage.installation import read_installation
from meterbook.storage.log.head import lock_head
from meterbook.storage.schema import directory
from meterbook.storage.transaction import Row, Transaction

Kind = Literal["account", "key", "upstream", "provider", "org"]
# Those that are dimensions. The org's name is for its statements.
KINDS: tuple[Kind, ...] = ("account", "key", "upstream", "provider")
# By dimension, then by id. An id with no name is left out.
DisplayNames = dict[str, dict[str, str]]

CHANGES_MAX = 20_000
# As the number of the last change to be heeded. A closed statement gives an earlier one.
EVERY_CHANGE = 2**62
_KEY = (directory.c.kind, directory.c.id)


class Change(Struct, forbid_unknown_fields=True):
    """A field that is left out stays as it is. A deleted entry still names its history.

    An account is offboarded for as long as it is marked as deleted.
    """

    kind: Kind
    id: Name
    name: Name | None = None
    team: Name | None = None
    deleted: bool | None = None


class Changes(Struct, forbid_unknown_fields=True):
    entries: Annotated[list[Change], Meta(min_length=1, max_length=CHANGES_MAX)]
    org_id: Name | None = None
    since: Annotated[str, Meta(description="When teams change; default now")] | None = None


class Changed(Struct):
    changed: int
    unchanged: int


class DirectoryEntry(Struct):
    kind: Kind
    id: str
    name: str
    team: str
    deleted: bool


def change_directory(db: Database, scope: Scope, given: Changes, clock: Clock) -> Changed:
    """All or none."""
    org_id = scope.administered(given.org_id)
    for index, change in enumerate(given.entries):
        check_change(f"entries[{index}].", change)
        if change.kind == "org" and change.id != org_id:
            raise BadInput(f"entries[{index}].id: the id of this org is {org_id!r}")
    with db.write() as tx:
        lock_head(tx)
        before = offboarded_in(tx, org_id)
        changed = store_changes(tx, scope, org_id, given, clock)
        for account_id in sorted(before ^ offboarded_in(tx, org_id)):
            action = "account.restore" if account_id in before else "account.offboard"
            record_change(tx, scope, org_id, action, account_id)
    return changed


def store_changes(
    tx: Transaction, scope: Scope, org_id: str, given: Changes, clock: Clock
) -> Changed:
    # Statements go by teams, so a change is timed like a booking.
    head, now_ms = lock_head(tx), clock()
    now_ms = now_ms if head.is_ahead(now_ms) else max(now_ms, head.booked_ms)
    wanted = _of_ids(tx, org_id, {(change.kind, change.id) for change in given.entries})
    current = {(e.kind, e.id): e for e in _entries(tx, _latest(wanted))}
    rows: list[Row] = []
    since_ms = read_installation(tx).calendar.parse("since", given.since or now_ms)
    erased = anonymous_ids(tx, org_id, {c.id for c in given.entries if c.kind == "account"})
    # Reading every account's history is worth it only if one of these has any.
    teams = read_teams(tx, org_id) if any(kind == "account" for kind, _ in current) else Teams()
    for change in given.entries:
        if change.kind == "account" and change.id in erased:
            # A file that still lists someone must not bring their name back.
            if change.deleted is not False:
                continue
            allow_again(tx, org_id, erased[change.id])
        old = current.get((change.kind, change.id))
        blank = old or DirectoryEntry(change.kind, change.id, "", "", False)
        fields = {f: v for f in Change.__struct_fields__ if (v := getattr(change, f)) is not None}
        new = current[change.kind, change.id] = structs.replace(blank, **fields)
        moves = teams.earlier.get(change.id, []) if change.kind == "account" else []
        if change.team is None:
            # Every row repeats the team, and must not bring a move that is dated ahead forward.
            from_ms, is_move = max([now_ms, *(ms for ms, _ in moves)]), False
        else:
            from_ms, was = since_ms, [t for ms, t in moves if ms > since_ms] + [blank.team]
            others = [team for team in was if team != change.team]
            if (is_move := bool(others)) and change.id in teams.latest:
                details = {"from": others[0], "to": change.team, "since": to_datetime(since_ms)}
                record_change(tx, scope, org_id, "account.move", change.id, **details)
        if new != old or is_move:
            rows.append((org_id, *structs.astuple(new), from_ms))
    numbers = tx.next_ids(directory, len(rows))
    tx.insert(directory, [(number, *row) for number, row in zip(numbers, rows, strict=True)])
    return Changed(len(rows), len(given.entries) - len(rows))


def check_change(path: str, change: Change) -> None:
    for field in Change.__struct_fields__:
        check_storable(f"{path}{field}", getattr(change, field))
    if change.team and change.kind != "account":
        raise BadInput(f"{path}team: only an account has one")


def list_directory(
    db: Database, scope: Scope, org_id: str | None, paging: Paging
) -> Page[DirectoryEntry]:
    scope.require(*READERS)
    statement = _latest(directory.c.org_id == scope.org(org_id))
    if scope.team:
        statement = statement.where(directory.c.team == scope.team)
    if after := paging.after(tuple[str, str]):
        statement = statement.where(tuple_(*_KEY) > after)
    with db.read() as tx:
        found = _entries(tx, statement.order_by(*_KEY).limit(paging.limit + 1))
    items, cursor = paging.take(found, lambda entry: (entry.kind, entry.id))
    return Page(list(items), cursor)


def entries_in(tx: Transaction, org_id: str) -> list[DirectoryEntry]:
    return _entries(tx, _latest(directory.c.org_id == org_id).order_by(*_KEY))


def is_offboarded(tx: Transaction, org_id: str, account_id: str) -> bool:
    """Whoever has been erased is offboarded too."""
    return _is_deleted(tx, org_id, account_id) or bool(anonymous_ids(tx, org_id, [account_id]))


def _is_deleted(tx: Transaction, org_id: str, account_id: str) -> bool:
    entries = _entries(tx, _latest(_of_ids(tx, org_id, [("account", account_id)])))
    return any(each.deleted for each in entries)


def refuse_offboarded(tx: Transaction, org_id: str, account_id: str) -> None:
    refuse_erased(tx, org_id, [account_id])
    if account_id and _is_deleted(tx, org_id, account_id):
        raise Conflict(
            f"account_id: {account_id!r} is offboarded; an admin must restore them first"
        )


def offboarded_in(tx: Transaction, org_id: str) -> frozenset[str]:
    accounts = _latest((directory.c.org_id == org_id) & (directory.c.kind == "account"))
    return frozenset(entry.id for entry in tx.rows(accounts.where(directory.c.deleted)))


def names_for(tx: Transaction, org_id: str, by: Sequence[str], rows: Iterable[Row]) -> DisplayNames:
    """The names of the values in some rows, whose columns are the dimensions `by`."""
    ids = {pair for row in rows for pair in zip(by, row, strict=True) if pair[0] in KINDS}
    names: DisplayNames = {}
    for entry in _entries(tx, _latest(_of_ids(tx, org_id, ids))) if ids else ():
        if entry.name:
            names.setdefault(entry.kind, {})[entry.id] = entry.name
    return names


def names_of_kind(
    tx: Transaction, org_id: str, kind: str, through_no: int = EVERY_CHANGE
) -> dict[str, str]:
    is_wanted = (directory.c.kind == kind) & (directory.c.change_no <= through_no)
    of_kind = _latest((directory.c.org_id == org_id) & is_wanted)
    return {entry.id: entry.name for entry in tx.each(of_kind) if entry.name}


def _of_ids(tx: Transaction, org_id: str, ids: Iterable[Row]) -> ColumnElement[bool]:
    return tx.among([directory.c.org_id, *_KEY], [(org_id, *each) for each in ids])


def _latest(condition: ColumnElement[bool]) -> Select[Any]:
    last = select(func.max(directory.c.change_no)).where(condition).group_by(*_KEY).correlate(None)
    columns = [directory.c[name] for name in DirectoryEntry.__struct_fields__]
    return select(*columns).where(directory.c.change_no.in_(last))


def _entries(tx: Transaction, statement: Select[Any]) -> list[DirectoryEntry]:
    return [DirectoryEntry(*row) for row in tx.rows(statement)]


def name_upstreams(db: Database, org_id: str, names: Mapping[str, str], clock: Clock) -> None:
    """For CLIProxyAPI's, whose ids are only digits. A name that is already set is kept."""
    with db.read() as tx:
        known = names_of_kind(tx, org_id, "upstream")
    if new := [Change("upstream", id_, name) for id_, name in names.items() if id_ not in known]:
        change_directory(db, SERVICE, Changes(new, org_id), clock)

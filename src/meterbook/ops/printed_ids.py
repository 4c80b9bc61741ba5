"""Takes back the forms in which the commands print an id, and refuses names that are mistyped."""

import re
from typing import Any, TypeVar

from msgspec import Struct, structs

from meterbook.books.admin.budgets import BudgetRequest
from meterbook.books.owners.directory import Change
from meterbook.books.owners.names import (
    IF_MISSPELT,
    IF_NEW,
    UNLESS_KNOWN,
    Finding,
    Names,
    refuse_variants,
)
from meterbook.core.dimensions import DEFAULT_ORG, DIMENSIONS, TEAM
from meterbook.core.errors import Conflict, NotFound
from meterbook.core.text import check_name
from meterbook.storage.database import Database
from meterbook.storage.ids import find_executions, several
from meterbook.storage.transaction import Transaction

Request = TypeVar("Request", bound=Struct)

_SHORT_DIGEST = re.compile(r"([0-9a-f]{12})(\.\.\.|…)?")
_EMPTY = ("(the org)", "(none)")
_PARTIES = ("account", TEAM, "key")


def with_whole_ids(
    db: Database,
    org_id: str | None,
    request: Request,
    is_new: bool | None = None,
    introduces: bool = False,
) -> Request:
    """The request, with the ids that its accounts, teams, keys and filters stand for.

    `is_new` is the command's `--new`, if it has one. A command that `introduces` people refuses
    only a name that looks like a slip for a known one, and any other refuses all that are unknown.
    """
    given, changes = structs.asdict(request), dict[str, Any]()
    with db.read() as tx:
        typed = _Typed(tx, org_id, is_new)
        for name, kind in (
            ("account_id", "account"),
            ("account", "account"),
            ("team", TEAM),
            ("key", "key"),
            ("id", given.get("kind")),
        ):
            if given.get(name) and kind:
                # Only the directory makes a team, so anywhere else it must exist.
                is_open = introduces and (kind != TEAM or "kind" in given)
                changes[name] = typed.id_of(kind, given[name], is_open)
        if filters := given.get("filters"):
            changes["filters"] = {
                name: [typed.id_of(name, value) for value in values]
                for name, values in filters.items()
            }
    return structs.replace(request, **changes)


def budget_with_whole_ids(db: Database, request: BudgetRequest) -> BudgetRequest:
    """A key from a proxy's file, or someone with an override, may not have made a call yet."""
    with db.read() as tx:
        typed, each = _Typed(tx, request.org_id, request.new), request.each or ""
        where = {
            name: [typed.id_of(name, value, name == "key") for value in values]
            for name, values in request.where.items()
        }
        overrides = {
            typed.id_of(each, value, each != TEAM): micros
            for value, micros in request.overrides.items()
        }
    return structs.replace(request, where=where, overrides=overrides)


def rows_with_whole_ids(
    db: Database, org_id: str | None, rows: list[Change], are_new: bool
) -> list[Change]:
    """The rows of a file of names and teams hold ids, and never display names."""
    with db.read() as tx:
        typed = _Typed(tx, org_id, is_new=True)
        rows = [structs.replace(row, id=typed.id_of(row.kind, row.id)) for row in rows]
        if not are_new:
            refuse_variants(tx, org_id or DEFAULT_ORG, rows)
    return rows


def charged_event_id(db: Database, org_id: str | None, any_id: str) -> str:
    """The event that an id stands for. A request's id will do if one of its events has a cost."""
    with db.read() as tx:
        found = find_executions(tx, org_id or DEFAULT_ORG, any_id)
    charged = [execution for execution in found if execution.settled_micros] or found[:1]
    if len(charged) > 1:
        raise several("events of that request have a cost", charged)
    return charged[0].event_id


class _Typed:
    def __init__(self, tx: Transaction, org_id: str | None, is_new: bool | None) -> None:
        self._tx, self._org_id = tx, check_name("org_id", org_id or DEFAULT_ORG)
        self._is_new, self._known = is_new, dict[str, Names]()

    def id_of(self, kind: str, printed: str, may_be_new: bool = False) -> str:
        if not printed or (kind not in DIMENSIONS and kind != TEAM):
            return printed
        if kind not in self._known:
            self._known[kind] = Names(self._tx, self._org_id, kind)
        known = self._known[kind]
        if printed not in known:
            if printed in _EMPTY:
                return ""
            if kind in ("account", "key") and (whole := _whole_digest(known, printed)):
                return whole
        if self._is_new:
            return printed
        refused: tuple[Finding, ...] = ("variant",)
        if kind in _PARTIES:
            refused = IF_MISSPELT if may_be_new else UNLESS_KNOWN
        return known.id_of(printed, refused, "" if self._is_new is None else IF_NEW)


def _whole_digest(known: Names, printed: str) -> str | None:
    if not (short := _SHORT_DIGEST.fullmatch(printed)):
        return None
    if len(found := known.beginning(short[1])) > 1:
        raise Conflict(f"{known.kind}: more than one begins with {short[1]}; give its whole id")
    if short[2] and not found:
        raise NotFound(f"{known.kind}: none begins with {short[1]}")
    return found[0] if found else None

"""Takes back the forms in which the commands print an id."""

import re
from typing import Any, TypeVar

from msgspec import Struct, structs

from meterbook.books.owners.directory import names_of_kind
from meterbook.core.dimensions import DEFAULT_ORG, DIMENSIONS
from meterbook.core.errors import Conflict, NotFound
from meterbook.storage.database import Database
from meterbook.storage.ids import find_executions, ids_beginning, several
from meterbook.storage.transaction import Transaction

Request = TypeVar("Request", bound=Struct)

_SHORT_DIGEST = re.compile(r"([0-9a-f]{12})(\.\.\.|…)?")
_EMPTY = ("(the org)", "(none)")


def with_whole_ids(db: Database, org_id: str | None, request: Request) -> Request:
    """The request, with the ids that its accounts, keys and filters stand for."""
    org_id, given = org_id or DEFAULT_ORG, structs.asdict(request)
    changes: dict[str, Any] = {}
    with db.read() as tx:
        for name, dimension in (
            ("account_id", "account"),
            ("account", "account"),
            ("key", "key"),
            ("id", given.get("kind")),
        ):
            if given.get(name):
                changes[name] = _whole(tx, org_id, str(dimension), given[name])
        if filters := given.get("filters"):
            changes["filters"] = {
                name: [id_ for value in values for id_ in _filter_values(tx, org_id, name, value)]
                for name, values in filters.items()
            }
    return structs.replace(request, **changes)


def charged_event_id(db: Database, org_id: str | None, any_id: str) -> str:
    """The event that an id stands for. A request's id will do if one of its events has a cost."""
    with db.read() as tx:
        found = find_executions(tx, org_id or DEFAULT_ORG, any_id)
    charged = [execution for execution in found if execution.settled_micros] or found[:1]
    if len(charged) > 1:
        raise several("events of that request have a cost", charged)
    return charged[0].event_id


def _filter_values(tx: Transaction, org_id: str, dimension: str, printed: str) -> list[str]:
    """A report shows a display name in place of its id. An id that is in use wins over a name."""
    if dimension not in DIMENSIONS:
        return [printed]
    named = [id_ for id_, name in names_of_kind(tx, org_id, dimension).items() if name == printed]
    if named and printed not in ids_beginning(tx, org_id, dimension, printed):
        return named
    return [_whole(tx, org_id, dimension, printed)]


def _whole(tx: Transaction, org_id: str, dimension: str, printed: str) -> str:
    short = _SHORT_DIGEST.fullmatch(printed) if dimension in ("account", "key") else None
    if not short and printed not in _EMPTY:
        return printed
    found = ids_beginning(tx, org_id, dimension, short[1] if short else printed)
    if printed in found:
        return printed
    if not short:
        return ""
    if len(found) > 1:
        raise Conflict(f"{dimension}: more than one begins with {short[1]}; give its whole id")
    if short[2] and not found:
        raise NotFound(f"{dimension}: none begins with {short[1]}")
    return found[0] if found else printed

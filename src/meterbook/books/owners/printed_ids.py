"""Takes back the forms in which the commands print an id, and refuses names that are mistyped."""

import re

from msgspec import Struct

from meterbook.books.owners.names import IF_MISSPELT, IF_NEW, UNLESS_KNOWN, Finding, Names
from meterbook.core.dimensions import DIMENSIONS, TEAM
from meterbook.core.errors import Conflict, NotFound
from meterbook.core.text import check_storable
from meterbook.storage.ids import find_executions, several
from meterbook.storage.transaction import Transaction

# As a kind: the event of a request that has a cost.
CHARGE = "charge"
_SHORT_DIGEST = re.compile(r"([0-9a-f]{12})(\.\.\.|…)?")
_EMPTY = ("(the org)", "(none)")
_PARTIES = ("account", TEAM, "key")


class Printed(Struct, kw_only=True, forbid_unknown_fields=True):
    """`new` is the command's `--new`, or None if it has none.

    A command that `introduces` people refuses only a name that looks like a slip for a known one,
    and any other refuses all that are unknown. Texts `in_file` are ids, and never display names.
    """

    kind: str
    texts: list[str]
    org_id: str | None = None
    new: bool | None = None
    introduces: bool = False
    in_file: bool = False


def find_ids(tx: Transaction, org_id: str, printed: Printed) -> list[str]:
    for text in printed.texts:
        check_storable(printed.kind, text)
    if printed.kind == CHARGE:
        return [_charged_event_id(tx, org_id, text) for text in printed.texts]
    if printed.kind not in (*DIMENSIONS, TEAM):
        return printed.texts
    known = Names(tx, org_id, printed.kind)
    return [text and _id_of(known, text, printed) for text in printed.texts]


def _id_of(known: Names, text: str, printed: Printed) -> str:
    if text not in known:
        if text in _EMPTY:
            return ""
        if known.kind in ("account", "key") and (whole := _whole_digest(known, text)):
            return whole
    if printed.new:
        return text
    if printed.in_file:
        # Many of a file's ids are new and many are alike. Its own earlier rows count too.
        known.refuse_variant(text)
        known.add(text)
        return text
    refused: tuple[Finding, ...] = ("variant",)
    if known.kind in _PARTIES:
        refused = IF_MISSPELT if printed.introduces else UNLESS_KNOWN
    elif known.kind == "provider" and printed.introduces:
        refused = ("near",)  # a bill's provider is taken in any case
    return known.id_of(text, refused, "" if printed.new is None else IF_NEW)


def _whole_digest(known: Names, text: str) -> str | None:
    if not (short := _SHORT_DIGEST.fullmatch(text)):
        return None
    if len(found := known.beginning(short[1])) > 1:
        raise Conflict(f"{known.kind}: more than one begins with {short[1]}; give its whole id")
    if short[2] and not found:
        raise NotFound(f"{known.kind}: none begins with {short[1]}")
    return found[0] if found else None


def _charged_event_id(tx: Transaction, org_id: str, any_id: str) -> str:
    found = find_executions(tx, org_id, any_id)
    charged = [execution for execution in found if execution.settled_micros] or found[:1]
    if len(charged) > 1:
        raise several("events of that request have a cost", charged)
    return charged[0].event_id

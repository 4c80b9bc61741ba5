"""Finds the party that some typed text means, or the known ones nearest to it."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from json import loads
from typing import Literal
from unicodedata import normalize

from msgspec import Struct
from sqlalchemy import select, union

from meterbook.books.owners.directory import Change, names_of_kind
from meterbook.core.dimensions import TEAM
from meterbook.core.errors import BadInput, Conflict
from meterbook.storage.labels import values_used
from meterbook.storage.ledger import balances_in
from meterbook.storage.schema import (
    control_events,
    directory,
    fixed_costs,
    tokens,
)
from meterbook.storage.transaction import Transaction

# Text that begins with this is an id, and never a display name.
AS_ID = "id:"
IF_NEW = "If it is new, add --new, or send new as true."
_NEAREST_MAX = 5
# Shorter words, such as those of team-a and team-b, are often one letter apart on purpose.
_MISSPELT_LENGTH_MIN = 4

# A `variant` differs from something known only by case or spacing. A `near` one is one slip of the
# hand from it. With `first`, the org knows nothing of that kind yet, so nothing can be misspelt.
Finding = Literal["known", "ambiguous", "variant", "near", "unknown", "first"]
# What is refused where a name must be known, and where it may introduce someone.
UNLESS_KNOWN: tuple[Finding, ...] = ("variant", "near", "unknown")
IF_MISSPELT: tuple[Finding, ...] = ("variant", "near")


class Party(Struct):
    id: str
    name: str


class Match(Struct):
    """`id` is the party that the text means if it is `known`, and otherwise the text as an id."""

    finding: Finding
    id: str
    nearest: list[Party] = []


class Names:
    """An org's values of one dimension, or its teams, with their display names."""

    def __init__(self, tx: Transaction, org_id: str, kind: str) -> None:
        self.kind, self._names = kind, dict[str, str]()
        self._by_fold: dict[str, set[str]] = {}
        names = names_of_kind(tx, org_id, kind)
        for id_ in _ids(tx, org_id, kind):
            self.add(id_, names.get(id_, ""))

    def __contains__(self, id_: str) -> bool:
        return id_ in self._names

    def add(self, id_: str, name: str = "") -> None:
        self._names.setdefault(id_, name)
        for text in filter(None, (id_, name)):
            self._by_fold.setdefault(_folded(text), set()).add(id_)

    def beginning(self, start: str) -> list[str]:
        return [id_ for id_ in self._names if id_.startswith(start)]

    def variants_of(self, id_: str) -> list[str]:
        """The other ids that differ from this one only by case or spacing."""
        folded = _folded(id_)
        return sorted(v for v in self._by_fold.get(folded, ()) if v != id_ and _folded(v) == folded)

    def refuse_variant(self, id_: str) -> None:
        if id_ not in self and (variants := self.variants_of(id_)):
            raise self.refusal(id_, variants, IF_NEW)

    def match(self, typed: str) -> Match:
        text = typed if typed in self else typed.removeprefix(AS_ID)
        alike = self._by_fold.get(_folded(text), set())
        exact = {i for i in alike if text == i or typed == text == self._names[i]}
        if len(exact) == 1:
            return Match("known", min(exact), self._parties(exact))
        if alike:
            return Match("ambiguous" if exact else "variant", text, self._parties(exact or alike))
        words = _words(text)
        if near := {
            id_
            for id_, name in self._names.items()
            if _is_a_slip(words, _words(id_)) or (name and _is_a_slip(words, _words(name)))
        }:
            return Match("near", text, self._parties(near))
        close = get_close_matches(_folded(text), self._by_fold, _NEAREST_MAX, cutoff=0.4)
        nearest = {id_ for folded in close for id_ in self._by_fold[folded]}
        return Match("unknown" if self._names else "first", text, self._parties(nearest))

    def id_of(self, typed: str, refused: tuple[Finding, ...], way_out: str = "") -> str:
        """The id that the text means. `way_out` tells the caller how to say that it is new."""
        if (match := self.match(typed)).finding == "ambiguous":
            ids = " or ".join(AS_ID + party.id for party in match.nearest)
            raise Conflict(f"{self.kind}: {self._quoted(typed)} is ambiguous; write {ids}")
        if match.finding in refused:
            raise self.refusal(typed, [party.id for party in match.nearest], way_out)
        return match.id

    def refusal(self, typed: str, nearest: list[str], way_out: str) -> BadInput:
        named = (f"{i!r} ({self._names[i]})" if self._names[i] else repr(i) for i in nearest)
        hint = f"; did you mean {' or '.join(named)}?" if nearest else "."
        message = f"{self.kind}: {self._quoted(typed)} is not known{hint} {way_out}"
        return BadInput(message.strip(), "UNKNOWN_NAME")

    def _quoted(self, typed: str) -> str:
        """What is given for a key may be its secret."""
        return "that one" if self.kind == "key" else repr(typed)

    def _parties(self, ids: set[str]) -> list[Party]:
        return [Party(id_, self._names[id_]) for id_ in sorted(ids)[:_NEAREST_MAX]]


def refuse_variants(tx: Transaction, org_id: str, changes: Sequence[Change]) -> None:
    """For a file, in which many ids are new and many are alike. Its own earlier rows count too."""
    typed = [(c.kind, c.id) for c in changes] + [(TEAM, c.team) for c in changes if c.team]
    known = {kind: Names(tx, org_id, kind) for kind in {kind for kind, _ in typed}}
    for kind, id_ in typed:
        known[kind].refuse_variant(id_)
        known[kind].add(id_)


def _ids(tx: Transaction, org_id: str, kind: str) -> set[str]:
    columns = {
        TEAM: [directory.c.team],
        "account": [control_events.c.account_id],
        "key": [control_events.c.virtual_key_id],
    }.get(kind, [])
    in_books = [] if kind in (TEAM, "org") else values_used(tx, org_id, kind)
    listed = select(directory.c.id).where(directory.c.org_id == org_id, directory.c.kind == kind)
    used = [select(column).where(column.table.c.org_id == org_id) for column in columns]
    if kind == "account":
        used.append(select(tokens.c.account_id).where(tokens.c.account_org == org_id))
        in_books += balances_in(tx, org_id)
    # Someone can have a seat and nothing else.
    costs = select(fixed_costs.c.cost_json).where(fixed_costs.c.org_id == org_id).distinct()
    seats = (
        (loads(cost)["account_id"] or "" for cost in tx.values(costs)) if kind == "account" else ()
    )
    return {*tx.values(union(listed, *used)), *seats, *(row[0] for row in in_books)} - {""}


def _folded(text: str) -> str:
    return "".join(normalize("NFKC", text).casefold().split())


def _words(text: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", text.casefold())


def _is_a_slip(typed: list[str], known: list[str]) -> bool:
    """Whether only punctuation differs, or one letter is wrong, added, dropped or out of turn."""
    if len(typed) != len(known):
        return False
    differing = [(a, b) for a, b in zip(typed, known, strict=True) if a != b]
    if len(differing) != 1:
        return bool(typed) and not differing
    short, long = sorted(differing[0], key=len)
    if len(long) < _MISSPELT_LENGTH_MIN or not (short + long).isalpha():
        return False
    at = next((n for n, letter in enumerate(short) if letter != long[n]), len(short))
    swapped = long[at + 1 : at + 2] + long[at] + long[at + 2 :]
    return long[at + 1 :] in (short[at:], short[at + 1 :]) or short[at:] == swapped

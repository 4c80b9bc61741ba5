"""Tells a row's team from its account and its time, in every engine. No row stores a team.

The engine counts how many of its account's moves a row comes after. That count is a binary search
among the accounts that have moved, so it costs little however many have, and nothing if none has.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from sqlalchemy import ColumnElement, bindparam, text, type_coerce

from meterbook.core.teams import Teams
from meterbook.storage.types import INT, TEXT

# For some accounts, times in rising order.
Moves = Mapping[str, Sequence[int]]

_ACCOUNTS_PER_LEAF = 8


@dataclass(frozen=True)
class Absences:
    """A filter on teams, for the accounts that were in them only part of the time.

    Each has the times at which it left and came back, in turn. Any other account passes, so this
    always stands beside a filter on accounts.
    """

    crossings: Moves

    def admits(self, account: str, at_ms: int) -> bool:
        return bisect_right(self.crossings.get(account, ()), at_ms) % 2 == 0

    def during(self, start_ms: int, end_ms: int) -> "Absences":
        """The same in a range of time. Whoever is absent at its start left at time 0."""
        found = {
            account: [0] * (not self.admits(account, start_ms))
            + [ms for ms in times if start_ms < ms < end_ms]
            for account, times in self.crossings.items()
        }
        return Absences({account: times for account, times in found.items() if times})


def count_as_sql(moves: Moves, account: str, time: str, quoted: Callable[[str], str]) -> str:
    """SQL for the count. All the engines order text by its code points, as Python does."""

    def among_times(times: Sequence[int], passed: int) -> str:
        if not times:
            return str(passed)
        middle = len(times) // 2
        before = among_times(times[:middle], passed)
        after = among_times(times[middle + 1 :], passed + middle + 1)
        return f"CASE WHEN {time} < {times[middle]:d} THEN {before} ELSE {after} END"

    def among(ids: Sequence[str]) -> str:
        if len(ids) > _ACCOUNTS_PER_LEAF:
            middle = len(ids) // 2
            lower, higher = among(ids[:middle]), among(ids[middle:])
            return f"CASE WHEN {account} < {quoted(ids[middle])} THEN {lower} ELSE {higher} END"
        cases = (f"WHEN {account} = {quoted(id_)} THEN {among_times(moves[id_], 0)}" for id_ in ids)
        return f"CASE {' '.join(cases)} ELSE 0 END"

    return among(sorted(moves))


def count_of_moves(moves: Moves, account: str, time: str) -> ColumnElement[int]:
    """The count in the database, from the names of two columns."""
    names = {id_: f"moved_{n}" for n, id_ in enumerate(moves)}
    sql = count_as_sql(moves, account, time, lambda id_: f":{names[id_]}")
    ids = (bindparam(name, id_, TEXT, unique=True) for id_, name in names.items())
    return type_coerce(text(sql).bindparams(*ids), INT)


def with_teams(rows: Iterable[Any], teams: Teams, place: int, count_place: int) -> Iterator[Any]:
    """Put the team where a row has its account, and drop the count if there is one."""
    for row in rows:
        found = list(row)
        found[place] = teams.after(row[place], found.pop(count_place) if teams.earlier else 0)
        yield tuple(found)


def cut_at(ranges: Iterable[tuple[int, int]], *moves: Moves) -> list[tuple[int, int]]:
    """The same ranges, in pieces within which nobody moves."""
    cuts = sorted({ms for each in moves for times in each.values() for ms in times})
    return [
        piece
        for start_ms, end_ms in ranges
        for inside in [cuts[bisect_right(cuts, start_ms) : bisect_right(cuts, end_ms - 1)]]
        for piece in pairwise([start_ms, *inside, end_ms])
    ]

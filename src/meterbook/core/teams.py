"""Which team each account was in, at any time. Pure."""

from bisect import bisect_right
from collections.abc import Container, Iterable
from operator import itemgetter

from msgspec import Struct


class Teams(Struct, frozen=True):
    """An account that is not listed, or whose team is empty, is in no team.

    `earlier` has, for each account that has moved, the time of each move and the team that it left.
    """

    latest: dict[str, str] = {}
    earlier: dict[str, list[tuple[int, str]]] = {}

    def at(self, account: str, at_ms: int) -> str:
        moves = self.earlier.get(account, ())
        return self.after(account, bisect_right(moves, at_ms, key=itemgetter(0)))

    def after(self, account: str, move_count: int) -> str:
        moves = self.earlier.get(account, ())
        return moves[move_count][1] if move_count < len(moves) else self.latest.get(account, "")

    def during(self, start_ms: int, end_ms: int) -> "Teams":
        """The same teams in a range of time, with none of the moves outside it."""
        if not self.earlier:
            return self
        inside = {
            account: [move for move in moves if start_ms < move[0] < end_ms]
            for account, moves in self.earlier.items()
        }
        return Teams(
            self.latest | {account: self.at(account, end_ms - 1) for account in inside},
            {account: moves for account, moves in inside.items() if moves},
        )

    def members(self, team: str, at_ms: int) -> set[str]:
        return {account for account in self.latest if self.at(account, at_ms) == team}

    def ever_of(self, account: str) -> set[str]:
        return {self.latest.get(account, ""), *(team for _, team in self.earlier.get(account, ()))}

    def move_times(self) -> dict[str, list[int]]:
        return {account: [ms for ms, _ in moves] for account, moves in self.earlier.items()}

    def crossings(self, account: str, wanted: Container[str]) -> list[int]:
        """When an account left some teams, and when it joined them, in turn.

        If it began outside them, it left them at time 0.
        """
        times: list[int] = []
        for n, from_ms in enumerate([0, *(ms for ms, _ in self.earlier.get(account, ()))]):
            if (self.after(account, n) in wanted) == (len(times) % 2 == 1):
                times.append(from_ms)
        return times


def teams_from(changes: Iterable[tuple[str, str, int]]) -> Teams:
    """Each change is an account, a team and a time, and overrules earlier ones from that time on.

    An account's first team also covers the time before it.
    """
    teams = Teams({}, {})
    for account, team, from_ms in changes:
        if account not in teams.latest:
            if team:
                teams.latest[account] = team
            continue
        left = teams.at(account, from_ms - 1)
        moves = [move for move in teams.earlier.pop(account, ()) if move[0] < from_ms]
        if moves := moves + [(from_ms, left)] * (left != team and from_ms > 0):
            teams.earlier[account] = moves
        teams.latest[account] = team
    return teams

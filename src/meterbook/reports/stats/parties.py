"""Who the lines of a statement are about."""

from typing import Literal

from msgspec import Struct

from meterbook.books.owners.directory import teams_at
from meterbook.core.calendar import calendar_for
from meterbook.core.months import Month, range_of
from meterbook.core.text import Name
from meterbook.reports.stats.periods import Period
from meterbook.storage.closings import Closing
from meterbook.storage.log.scan import Basis
from meterbook.storage.transaction import Transaction


class StatementSelection(Struct, kw_only=True):
    month: Month
    by: Literal["team", "account", "project"] = "account"
    org_id: str | None = None
    basis: Basis = "booked"
    # One party. Its statement holds nothing of anyone else's.
    account: Name | None = None
    team: Name | None = None


class Parties:
    """Under which group an account's figures stand, if they are on the statement at all."""

    def __init__(
        self,
        tx: Transaction,
        org_id: str,
        selection: StatementSelection,
        period: Period,
        closings: list[Closing],
    ) -> None:
        self._tx, self._org_id, self.selection = tx, org_id, selection
        self._period, self._closings = period, closings
        self._teams: dict[str, dict[str, str]] = {}

    def group_of(self, account: str, project: str = "", month: str = "") -> str | None:
        asked = self.selection
        needs_team = asked.by == "team" or asked.team is not None
        team = self._teams_of(month or asked.month).get(account, "") if needs_team else ""
        if asked.account not in (None, account) or asked.team not in (None, team):
            return None
        return {"account": account, "team": team, "project": project}[asked.by]

    def _teams_of(self, month: str) -> dict[str, str]:
        """By occurrence, what is booked late goes to the team that had the rest of its month."""
        is_booked = self.selection.basis == "booked"
        month = self.selection.month if is_booked else month
        if month not in self._teams:
            end_ms, through_no = self._period.own.times[1], self._period.directory_no
            if month != self.selection.month:
                closing = next(each for each in self._closings if each.month >= month)
                end_ms = range_of(month, calendar_for(closing.timezone))[1]
                through_no = closing.directory_no
            self._teams[month] = teams_at(self._tx, self._org_id, end_ms, not is_booked, through_no)
        return self._teams[month]

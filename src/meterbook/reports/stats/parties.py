"""Who the lines of a statement are about."""

from typing import Annotated

from msgspec import Meta, Struct, field

from meterbook.books.owners.directory import teams_at
from meterbook.core.calendar import Month, calendar_for, range_of
from meterbook.core.text import Name
from meterbook.reports.stats.periods import Period
from meterbook.storage.closings import Closing
from meterbook.storage.log.scan import Basis
from meterbook.storage.transaction import Transaction


class StatementSelection(Struct, kw_only=True):
    month: Month
    by: Annotated[
        str,
        Meta(
            pattern=r"^(team|account|project|tag\.[a-z0-9_-]{1,64})$(?!\n)",
            examples=["team"],
            description="`account`, `team`, `project` or `tag.NAME`",
        ),
    ] = "account"
    org_id: str | None = None
    basis: Basis = "occurred"
    # One party. Its statement holds nothing of anyone else's.
    account: Name | None = None
    team: Name | None = None
    # Only tags, such as one customer's.
    filters: dict[str, list[str]] = field(default_factory=dict)

    @property
    def is_by_owner(self) -> bool:
        return self.by in ("account", "team")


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

    def group_of(self, account: str, label: str = "", month: str = "") -> str | None:
        asked = self.selection
        needs_team = asked.by == "team" or asked.team is not None
        team = self._teams_of(month or asked.month).get(account, "") if needs_team else ""
        if asked.account not in (None, account) or asked.team not in (None, team):
            return None
        return {"account": account, "team": team}.get(asked.by, label)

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

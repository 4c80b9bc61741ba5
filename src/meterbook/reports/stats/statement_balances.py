"""The balances on a statement. A balance belongs to an account, and changes teams with it."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import chain
from typing import Literal, NamedTuple

from msgspec import structs

from meterbook.books.owners.teams import read_teams
from meterbook.core.dimensions import TEAM
from meterbook.core.measures import MONEY_MEASURES
from meterbook.core.teams import Teams
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from meterbook.reports.stats.parties import Parties
from meterbook.reports.stats.periods import Period
from meterbook.reports.stats.planner import Plan, grouped_rows
from meterbook.reports.stats.query import Query
from meterbook.storage.ledger import postings
from meterbook.storage.log.shape import Shape, total_of_column
from meterbook.storage.transaction import Transaction

Posted = Literal["topup", "adjustment", "moved_balance"]


class Balances(NamedTuple):
    # For each group, its opening balance and what is `Posted`.
    groups: dict[str, Counter[str]]
    has_prepaid: bool = False
    lag: int = 0


def balances_of(
    tx: Transaction,
    query: Query,
    period: Period,
    parties: Parties,
    teams: Teams,
    spent: Mapping[tuple[str, str], int],
) -> Balances:
    """`spent` has the statement's usage by account and team, if it goes by teams."""
    org_id, (start_ms, end_ms) = query.org_ids[0], period.own.times
    opening, prepaid, lag = _opening(tx, query, period)
    # A month opens under the teams that the one before it closed under.
    earlier = read_teams(tx, org_id, period.before) if period.before and parties.by_team else teams
    found = defaultdict[tuple[str, str], Counter[str]](Counter)
    shows_moves = parties.by_team and not (period.closing and period.closing.hides_moves)
    for account, micros in opening.items():
        team = earlier.at(account, start_ms - 1) if shows_moves else teams.at(account, end_ms - 1)
        found[account, team]["opening_balance"] = micros
    for part in (period.own, *period.others):
        for account, kind, at_ms, micros in postings(tx, org_id, part.times, part.entry_nos):
            found[account, teams.at(account, max(at_ms, start_ms))][kind] += micros
            prepaid.add(account)
    for account, team in {*found, *spent} if shows_moves else ():
        if (last := teams.at(account, end_ms - 1)) != team:
            left = found[account, team].total() - spent.get((account, team), 0)
            found[account, team]["moved_balance"] -= left
            found[account, last]["moved_balance"] += left
    groups, has_prepaid = defaultdict[str, Counter[str]](Counter), False
    for (account, team), figures in found.items():
        if parties.is_shown(key := parties.key_of({"account": account, TEAM: team})):
            groups[key[-1]].update(figures)
            has_prepaid |= account in prepaid
    return Balances(groups, has_prepaid, lag)


def _opening(tx: Transaction, query: Query, period: Period) -> tuple[Counter[str], set[str], int]:
    """Each account's opening balance; those for which something was posted; the rollup's lag."""
    found, prepaid, org_id = Counter[str](), set[str](), query.org_ids[0]
    before, money = (0, period.own.times[0]), [total_of_column(name) for name in MONEY_MEASURES]
    earlier = structs.replace(query, start_ms=0, end_ms=before[1])
    plan = Plan(tx, earlier, MONEY_OVERVIEW, None, ["account"], can_subtract=False)
    for _, account, *spent in chain(
        plan.rollup_rows(MONEY_MEASURES, summed=True), plan.log_rows(money)
    ):
        found[account] -= sum(spent)
    late = period.not_yet_stated
    for account, *spent in grouped_rows(tx, late.scan(query), Shape(["account"], money)):
        found[account] += sum(spent)
    stated = (0, late.entry_nos[0])
    for account, _, _, micros in postings(tx, org_id, before, stated):
        found[account] += micros
        prepaid.add(account)
    return found, prepaid, plan.lag

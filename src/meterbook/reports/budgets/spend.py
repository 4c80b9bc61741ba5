"""Reads pools' spend from the books: all of it, or what has been added since some position."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from meterbook.books.owners.teams import read_teams
from meterbook.core.budgets.budget import (
    Budget,
    Matcher,
    Period,
    Pool,
    goes_by_team,
    names_in,
    period_at,
)
from meterbook.core.budgets.policy import Position
from meterbook.core.calendar import Calendar
from meterbook.core.dimensions import TEAM
from meterbook.core.execution import Execution, value_of
from meterbook.core.measures import MONEY_MEASURES
from meterbook.core.scope import SERVICE
from meterbook.core.tags import is_tag
from meterbook.core.teams import Teams
from meterbook.core.times import DAY_MS, LAST_MS
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import Query, RangeSelection, make_query
from meterbook.storage.holds import sums_of_holds
from meterbook.storage.installation import read_installation
from meterbook.storage.ledger import balance_changes, balances_in
from meterbook.storage.log.head import read_head
from meterbook.storage.log.reading import read_rows
from meterbook.storage.log.scan import Range, Scan
from meterbook.storage.log.shape import Shape
from meterbook.storage.overflow import OTHER
from meterbook.storage.transaction import Transaction

# Every zone's days begin on a quarter of an hour.
_SLOT = "occurred_ms - occurred_ms % 900000"
_AMOUNT = f"CAST(sum({' + '.join(MONEY_MEASURES)}) AS bigint)"


class Spend:
    """By the id of each pool that has any."""

    def __init__(self) -> None:
        self.micros: dict[str, int] = {}
        self.pools: dict[str, Pool] = {}

    def add(self, pools: Iterable[Pool], micros: int) -> None:
        for pool in pools:
            self.micros[pool.id], self.pools[pool.id] = self.micros.get(pool.id, 0) + micros, pool


class OrgBudgets:
    """Some budgets of one org. It can be kept for as long as they and the teams stay the same."""

    def __init__(
        self,
        org_id: str,
        budgets: Mapping[str, Budget],
        teams: Teams,
        calendar: Calendar,
    ) -> None:
        self.org_id, self.budgets, self._calendar = org_id, budgets, calendar
        self._teams = teams
        alike: dict[tuple[Period, tuple[str, ...]], dict[str, Budget]] = {}
        for name, budget in budgets.items():
            alike.setdefault((budget.period, names_in(budget)), {})[name] = budget
        self._alike = [
            (period, Matcher(own, teams, calendar)) for (period, _), own in alike.items()
        ]
        self._of_usage, self._of_balances = (
            Matcher(
                {n: b for n, b in budgets.items() if (b.period == "balance") == is_balance},
                teams,
                calendar,
            )
            for is_balance in (False, True)
        )

    def whole(self, tx: Transaction, times_ms: Iterable[int], only: Range | None = None) -> Spend:
        """In the periods that hold these times. With `only`, just the usage in that range."""
        spend, times_ms = Spend(), list(times_ms)
        query = make_query(tx, SERVICE, RangeSelection(org_id=self.org_id), times_ms[0])
        for period, matcher in self._alike:
            if period == "balance" and not only:
                continue
            for within, at_ms in {
                period_at(period, self._calendar, at): at for at in times_ms
            }.items():
                start_ms, end_ms = only or within
                part, count = replace(query, start_ms=start_ms, end_ms=end_ms), len(matcher.names)
                for values, micros in _by_labels(tx, part, _columns(matcher), self._teams):
                    spend.add(matcher.pools(values[:count], at_ms, *values[count:]), micros)
        if self._of_balances.names and not only:
            self._add_balances(spend, balances_in(tx, self.org_id))
        return spend

    def since(self, tx: Transaction, position: Position) -> Spend:
        spend, head, matcher = Spend(), read_head(tx), self._of_usage
        through_seq, count = head.event_seq if matcher.names else 0, len(matcher.names)
        scan = Scan(position.event_seq, through_seq, [self.org_id], teams=self._teams)
        for at_ms, *values, micros in read_rows(
            tx, scan, Shape([_SLOT, *_columns(matcher)], [_AMOUNT])
        ):
            if micros:
                spend.add(matcher.pools(tuple(values[:count]), at_ms, *values[count:]), micros)
        if self._of_balances.names and position.entry_no < head.entry_no:
            self._add_balances(spend, balance_changes(tx, self.org_id, position.event_seq))
        return spend

    def held(self, tx: Transaction, now_ms: int) -> Spend:
        """The holds that count in the periods which have not ended."""
        held, since_ms = Spend(), self.held_since_ms(now_ms)
        for matcher in (self._of_usage, self._of_balances):
            sums = sums_of_holds(
                tx, self.org_id, since_ms, matcher.names, bool(self._teams.earlier)
            )
            for at_ms, values, micros in sums:
                held.add((p for p in matcher.pools(values, at_ms) if p.end_ms > now_ms), micros)
        return held

    def held_since_ms(self, now_ms: int) -> int:
        """Every period that holds an earlier time has ended."""
        starts = (period_at(period, self._calendar, now_ms)[0] for period, _ in self._alike)
        return min(starts, default=LAST_MS)

    def counts(self, call: Execution, now_ms: int) -> bool:
        """Whether the call is under some budget, in a period that has not ended."""
        return any(
            pool.end_ms > now_ms
            for matcher in (self._of_usage, self._of_balances)
            for pool in matcher.pools(
                tuple(value_of(call, name) for name in matcher.names), call.request_ms
            )
        )

    def _add_balances(self, spend: Spend, amounts: Iterable[tuple[str, int]]) -> None:
        for account_id, micros in amounts:
            spend.add(self._of_balances.pools((account_id,), DAY_MS), -micros)


def load_org_budgets(tx: Transaction, org_id: str, budgets: Mapping[str, Budget]) -> OrgBudgets:
    return OrgBudgets(
        org_id, budgets, teams_for(tx, org_id, budgets), read_installation(tx).calendar
    )


def teams_for(tx: Transaction, org_id: str, budgets: Mapping[str, Budget]) -> Teams:
    return read_teams(tx, org_id) if any(map(goes_by_team, budgets.values())) else Teams()


def position_of(tx: Transaction) -> Position:
    head = read_head(tx)
    return Position(head.event_seq, head.entry_no)


def _columns(matcher: Matcher) -> list[str]:
    return matcher.names + [TEAM] * matcher.by_team


def _by_labels(
    tx: Transaction, query: Query, names: Sequence[str], teams: Teams
) -> Iterator[tuple[tuple[str, ...], int]]:
    """No rollup has the plan beside other labels, so they serve only while there is one plan."""
    plans = aggregate(tx, query, MONEY_OVERVIEW, None, ["plan"], MONEY_MEASURES).sums
    if not plans:
        return
    others = [name for name in names if name != "plan"]
    if {key[1] for key in plans} == {"api"} and not any(map(is_tag, names)):
        rows = aggregate(tx, query, MONEY_OVERVIEW, None, others, MONEY_MEASURES).sums
        if not any(OTHER in key for key in rows):
            for key, sums in rows.items():
                labels = dict(zip(others, key[1:], strict=True), plan="api")
                yield tuple(labels[name] for name in names), sums.amount_micros
            return
    within = (query.start_ms, query.end_ms)
    scan = Scan(0, query.head.event_seq, query.org_ids, [within], teams=teams.during(*within))
    yield from (
        (tuple(row[:-1]), row[-1])
        for row in read_rows(tx, scan, Shape(names, [_AMOUNT]))
        if row[-1]
    )

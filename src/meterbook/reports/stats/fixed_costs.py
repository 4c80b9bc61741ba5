"""Who bears a month's fixed costs, and whether each seat pays for itself."""

from collections import Counter
from collections.abc import Iterator

from msgspec import structs

from meterbook.books.admin.fixed_costs import FixedCost, StoredFixedCost, read_fixed_costs
from meterbook.core.calendar import Month, range_of
from meterbook.core.dimensions import TEAM
from meterbook.core.measures import MONEY_MEASURES
from meterbook.core.paging import Page, Paging
from meterbook.core.scope import Scope
from meterbook.core.teams import Teams
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from meterbook.reports.stats.cents import Key, by_levels, in_proportion
from meterbook.reports.stats.figures import TOKEN_BUCKETS
from meterbook.reports.stats.parties import Parties
from meterbook.reports.stats.periods import Period
from meterbook.reports.stats.planner import aggregate, grouped_rows
from meterbook.reports.stats.query import Query, RangeSelection, make_query, with_teams_resolved
from meterbook.storage.database import Database
from meterbook.storage.labels import during
from meterbook.storage.log.shape import Shape
from meterbook.storage.overflow import resolve_other
from meterbook.storage.transaction import Transaction


class FixedCostItem(StoredFixedCost, kw_only=True):
    """A seat has the figures of its account's calls on a subscription, in the month `month`.

    `api_price_micros` is what they would have cost at API prices. It leaves out the `unpriced`.
    """

    month: str
    requests: int | None = None
    unpriced: int | None = None
    api_price_micros: int | None = None


def list_fixed_costs(
    db: Database, scope: Scope, org_id: str | None, month: Month | None, paging: Paging, now_ms: int
) -> Page[FixedCostItem]:
    org_id = scope.viewed(org_id)
    on_plans = RangeSelection(org_id=org_id, filters={"plan": ["subscription"]})
    with db.read() as tx:
        costs, query = read_fixed_costs(tx, org_id), make_query(tx, scope, on_plans, now_ms)
        month = month or f"{query.calendar.local(now_ms):%Y-%m}"
        start_ms, end_ms = range_of(month, query.calendar)
        query = structs.replace(query, start_ms=start_ms, end_ms=end_ms)
        has_seats = any(cost.account_id for cost in costs.values())
        table = aggregate(tx, query, MONEY_OVERVIEW, None, ["account"]).sums if has_seats else {}
    used = {account: sums for (_, account), sums in table.items()}
    ids, cursor = paging.take_ids(costs)
    items = [
        FixedCostItem(id=i, org_id=org_id, month=month, **structs.asdict(costs[i])) for i in ids
    ]
    for item in items:
        if item.account_id and item.applies_in(month):
            sums = used.get(item.account_id)
            figures = (sums.requests, sums.unpriced, sums.amount_micros) if sums else (0, 0, 0)
            item.requests, item.unpriced, item.api_price_micros = figures
    return Page(items, cursor)


def fixed_shares(
    tx: Transaction, query: Query, month: str, period: Period, parties: Parties, teams: Teams
) -> Iterator[tuple[Key, str, int]]:
    """Each share of each cost. A seat goes to the team that its account began the month in."""
    costs = read_fixed_costs(tx, query.org_ids[0], period.closing.month if period.closing else "")
    known: dict[str, dict[Key, int]] = {}
    for cost_id, cost in costs.items():
        if not cost.applies_in(month):
            continue
        if cost.split_by and (basis := f"{cost.split_by} {cost.where}") not in known:
            known[basis] = _weights(tx, query, period, parties, teams, cost)
        account = cost.account_id or ""
        team = teams.at(account, period.own.times[0]) if account else ""
        alone = {parties.key_of({"account": account, TEAM: team}): 1}
        weights = (cost.split_by and known[basis]) or alone
        for key, micros in by_levels(cost.amount_micros, weights, in_proportion).items():
            yield key, cost_id, micros


def _weights(
    tx: Transaction, query: Query, period: Period, parties: Parties, teams: Teams, cost: FixedCost
) -> dict[Key, int]:
    """By the month's own usage, on either basis. A subscription's calls are not spend."""
    by_spend, times = cost.split_by == "spend", period.own.times
    where = ({"plan": ["api"]} if by_spend else {}) | cost.where
    filters = with_teams_resolved(resolve_other(tx, query.org_ids[0], where), teams)
    scan = period.own.scan(structs.replace(query, basis="occurred"), teams)
    measure = " + ".join(MONEY_MEASURES if by_spend else TOKEN_BUCKETS)
    weights = Counter[Key]()
    for *labels, weight in grouped_rows(
        tx,
        scan._replace(filters=during(filters, *times)),
        Shape(parties.columns, [f"sum({measure})"]),
    ):
        weights[parties.key_of(dict(zip(parties.columns, labels, strict=True)))] += int(weight)
    return +weights

"""A budget, its periods, and which budgets a call counts under. Pure."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct, field

from meterbook.core.calendar import Calendar
from meterbook.core.dimensions import TEAM
from meterbook.core.money import AMOUNT_MICROS_MAX
from meterbook.core.teams import Teams
from meterbook.core.text import Id, Name
from meterbook.core.times import LAST_MS

Period = Literal["day", "week", "month", "total", "balance"]
Micros = Annotated[int, Meta(ge=0, le=AMOUNT_MICROS_MAX)]
Percent = Annotated[int, Meta(ge=1, le=10_000)]

# These are known only once the reply has come.
KNOWN_AFTERWARDS = ("model", "tier", "outcome")
VALUES_MAX = 1_000
_REMEMBERED_MAX = 100_000
Where = Annotated[
    dict[str, Annotated[list[Name], Meta(min_length=1, max_length=VALUES_MAX)]], Meta(max_length=20)
]


class Budget(Struct, kw_only=True, forbid_unknown_fields=True):
    """`each` gives every value of a dimension its own limit. `thresholds` are percentages.

    Without `channels`, its alerts go to all the org's. `warn_below_micros` is for a balance.
    """

    period: Period
    action: Literal["block", "alert"]
    limit_micros: Micros | None = None
    where: Where = {}
    each: str | None = None
    overrides: Annotated[dict[Name, Micros], Meta(max_length=10_000)] = {}
    thresholds: Annotated[list[Percent], Meta(max_length=20)] = field(
        default_factory=lambda: [80, 100]
    )
    channels: Annotated[list[Id], Meta(max_length=100)] | None = None
    unpriced: Literal["refuse", "allow"] = "refuse"
    warn_below_micros: Micros | None = None

    @property
    def divided_by(self) -> str | None:
        return "account" if self.period == "balance" else self.each

    @property
    def filters(self) -> dict[str, list[str]]:
        """Subscriptions count only if they are named. A balance is changed by every plan."""
        counts_all = self.period == "balance" or self.each == "plan"
        return self.where if counts_all else {"plan": ["api"]} | self.where


class Pool(NamedTuple):
    """One limit: a budget in one period, and for one value if the budget has `each`.

    A balance is a pool whose limit is zero, and whose spend is the balance with its sign changed.
    """

    id: str
    budget_id: str
    budget: Budget
    value: str | None
    limit_micros: int
    start_ms: int
    end_ms: int


def pool_of(budget_id: str, budget: Budget, value: str | None, within: tuple[int, int]) -> Pool:
    limit = budget.overrides.get(value or "", budget.limit_micros or 0)
    return Pool(f"{within[0]}/{budget_id}/{value or ''}", budget_id, budget, value, limit, *within)


def period_at(period: Period, calendar: Calendar, at_ms: int) -> tuple[int, int]:
    if period in ("total", "balance"):
        return 0, LAST_MS
    if period == "week":
        return calendar.week(at_ms)
    return calendar.bucket("month" if period == "month" else "day", at_ms)


class Matcher:
    """Finds the pools of some usage, which is given as its value for each of `names`."""

    def __init__(self, budgets: Mapping[str, Budget], teams: Teams, calendar: Calendar) -> None:
        self._teams, self._calendar = teams, calendar
        self.names = sorted({name for budget in budgets.values() for name in names_in(budget)})
        self.by_team = any(map(goes_by_team, budgets.values()))
        self._account_place = self.names.index("account") if self.by_team else 0
        # Each budget is filed under the values of one filter, so a call looks at few of them.
        self._filed: dict[tuple[str, str], list[tuple[str, Budget]]] = {}
        for budget_id, budget in sorted(budgets.items()):
            name, values = min(budget.where.items(), default=("", [""]))
            for value in set(values):
                self._filed.setdefault((name, value), []).append((budget_id, budget))
        self._found: dict[tuple[tuple[str, ...], str, int], list[Pool]] = {}
        self._day = 0, 0

    def pools(self, values: tuple[str, ...], at_ms: int, team: str | None = None) -> list[Pool]:
        """`team` is for usage that was summed over time. By default it is the one at `at_ms`."""
        if team is None:
            team = self._teams.at(values[self._account_place], at_ms) if self.by_team else ""
        if not self._day[0] <= at_ms < self._day[1]:
            self._day = self._calendar.bucket("day", at_ms)
        if (found := self._found.get(asked := (values, team, self._day[0]))) is None:
            if len(self._found) >= _REMEMBERED_MAX:
                self._found.clear()
            found = self._found[asked] = list(self._find(*asked))
        return found

    def _find(self, values: tuple[str, ...], team: str, day_ms: int) -> Iterator[Pool]:
        labels = dict(zip(self.names, values, strict=True)) | {"": ""}
        # A balance goes with its account, so all of it is in the account's latest team.
        latest = self._teams.latest.get(labels.get("account", ""), "")
        for is_balance in (False, True):
            usage = labels | {TEAM: latest if is_balance else team}
            filed = (each for pair in usage.items() for each in self._filed.get(pair, ()))
            for budget_id, budget in filed:
                if (budget.period == "balance") == is_balance and all(
                    usage[name] in wanted for name, wanted in budget.filters.items()
                ):
                    value = budget.divided_by and usage[budget.divided_by]
                    yield pool_of(
                        budget_id,
                        budget,
                        value,
                        _period_of_day(budget.period, self._calendar, day_ms),
                    )


def goes_by_team(budget: Budget) -> bool:
    return TEAM in (*budget.where, budget.each)


def names_in(budget: Budget) -> tuple[str, ...]:
    """The labels that decide whether usage counts under it, and in which pool."""
    named = {*budget.filters, *filter(None, [budget.divided_by])}
    return tuple(sorted({"account" if name == TEAM else name for name in named}))


_period_of_day = lru_cache(maxsize=256)(period_at)

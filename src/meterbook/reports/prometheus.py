"""This month's figures and the budgets, as Prometheus reads them. The series are bounded."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal

from msgspec import Struct

from meterbook.core.measures import Sums
from meterbook.core.money import from_micros
from meterbook.core.paging import Paging
from meterbook.core.scope import READERS, Scope
from meterbook.reports.budgets.status import BudgetItem, list_budgets
from meterbook.reports.exports.formats import File
from meterbook.reports.stats.analysis import break_down
from meterbook.reports.stats.figures import shown
from meterbook.reports.stats.query import RangeSelection, make_query
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.overflow import OTHER

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
GROUPS_MAX, TEAMS_MAX, BUDGETS_MAX = 200, 50, 200

_BY = ("team", "provider", "model")
_EVERY_BUDGET = Paging(limit=10**9)
# By name, what each metric means. Those with `{}` are money, in that currency.
_MEANINGS = {
    "spend": "This month's spend in {}",
    "requests": "This month's requests",
    "tokens": "This month's tokens",
    "subscription_value": "What this month's calls on subscriptions would have cost, in {}",
    "unpriced_requests": "This month's requests that have no price, and are in no spend",
    "budget_limit": "A budget's limit in {}",
    "budget_spent": "What is spent of it in its present period, in {}",
    "budget_left": "What is left of a budget or a balance after holds, in {}",
    "budgets_left_out": "How many of the emptiest budgets have no series",
}

Labels = tuple[tuple[str, str], ...]
Sample = tuple[str, Labels, int]


class ScrapeSelection(Struct, kw_only=True):
    org_id: str | None = None


def scrape(db: Database, scope: Scope, selection: ScrapeSelection, now_ms: int) -> File:
    scope.require(*READERS)
    with db.read() as tx:
        calendar = read_installation(tx).calendar
        start = calendar.local(calendar.floor("month", now_ms)).isoformat()
        query = make_query(tx, scope, RangeSelection(org_id=selection.org_id, start=start), now_ms)
        groups, _ = break_down(tx, query, [*_BY, "plan"], shown(scope, "occurred"), "amount_micros")
    budgets = list_budgets(db, scope, selection.org_id, _EVERY_BUDGET, now_ms).items
    text = _as_text([*_of_usage(dict(groups)), *_of_budgets(budgets)], query.installation.currency)
    return File(None, MEDIA_TYPE, iter([text.encode()]))


def _of_usage(groups: Mapping[tuple[str, ...], Sums]) -> Iterator[Sample]:
    """The groups come with the dearest first. The rest are kept by team, and then all together."""
    apart = set(list(dict.fromkeys(key[:3] for key in groups))[:GROUPS_MAX])
    teams = set(list(dict.fromkeys(key[0] for key in groups))[:TEAMS_MAX])
    for key, sums in groups.items():
        team = key[0] if key[0] in teams else OTHER
        labels = tuple(zip(_BY, key[:3] if key[:3] in apart else (team, OTHER, OTHER), strict=True))
        is_money = key[3] != "subscription"
        yield "spend", labels, sums.amount_micros if is_money else 0
        yield "requests", labels, sums.requests
        yield "tokens", labels, sums.total_tokens
        yield "subscription_value", (), 0 if is_money else sums.amount_micros
        yield "unpriced_requests", (), sums.unpriced


def _of_budgets(items: list[BudgetItem]) -> Iterator[Sample]:
    def urgency(item: BudgetItem) -> tuple[bool, Decimal]:
        whole = item.limit_micros or max(1, item.left_micros)
        return item.value is not None, Decimal(item.left_micros) / whole

    series: dict[Labels, BudgetItem] = {}
    for item in sorted(items, key=urgency):
        value = () if item.value is None else (("value", item.value),)
        series.setdefault((("budget", item.id), *value), item)
    for labels, item in list(series.items())[:BUDGETS_MAX]:
        if item.limit_micros is not None and item.spent_micros is not None:
            yield "budget_limit", labels, item.limit_micros
            yield "budget_spent", labels, item.spent_micros
        yield "budget_left", labels, item.left_micros
    yield "budgets_left_out", (), max(0, len(series) - BUDGETS_MAX)


def _as_text(samples: Iterable[Sample], currency: str) -> str:
    """Prometheus's own library would take the money through a float."""
    sums = defaultdict[str, Counter[Labels]](Counter)
    for name, labels, value in samples:
        sums[name][labels] += value
    lines = []
    for name, meaning in _MEANINGS.items():
        metric = f"meterbook_{name}"
        lines += [f"# HELP {metric} {meaning.format(currency)}", f"# TYPE {metric} gauge"]
        for labels, value in sums[name].items():
            pairs = ",".join(f'{label}="{_escaped(text)}"' for label, text in labels)
            figure = f"{from_micros(value):f}" if "{}" in meaning else value
            lines.append(f"{metric}{{{pairs}}} {figure}" if pairs else f"{metric} {figure}")
    return "".join(f"{line}\n" for line in lines)


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")

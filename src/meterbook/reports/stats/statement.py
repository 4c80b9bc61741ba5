"""A month's statement. It goes by booking time, so once it is final it never changes.

Only a few numbers are held for each group. The lines are made from them as they are sent.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, datetime, timedelta
from itertools import chain, groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct, structs

from meterbook.books.admin.closing import end_bookings_before
from meterbook.books.owners.directory import names_of_kind, teams_at
from meterbook.core.calendar import Calendar
from meterbook.core.dimensions import PLANS
from meterbook.core.measures import MONEY_MEASURES
from meterbook.core.scope import Scope
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from meterbook.reports.stats.cents import apportion, to_cents
from meterbook.reports.stats.planner import Plan, grouped_rows
from meterbook.reports.stats.query import AnswerMeta, Query, RangeSelection, make_query, meta_of
from meterbook.storage.database import Database
from meterbook.storage.ledger import posted_sums
from meterbook.storage.log.reading import Shape, total_of_column
from meterbook.storage.log.scan import Scan
from meterbook.storage.transaction import Transaction

LineKind = Literal[
    "opening_balance", "usage", "other_month", "topup", "adjustment", "closing_balance", "total"
]

_COUNTED = ("requests", "unpriced", "unmeasured", "approximate")


class StatementSelection(Struct, kw_only=True):
    month: Annotated[str, Meta(pattern=r"^2\d{3}-(0[1-9]|1[0-2])$(?!\n)", examples=["2026-11"])]
    by: Literal["team", "account", "project"] = "account"
    org_id: str | None = None


class Line(Struct, kw_only=True):
    """`other_month` is what this month booked for usage of another, which `month` names.

    Counts are changes too: a request that was settled this month is -1 unpriced. `spend_cents` is
    rounded so that the lines of each plan add up to its total. A line with a null `group` is about
    the whole org.
    """

    group: str | None
    name: str | None = None
    kind: LineKind
    month: str | None = None
    plan: str | None = None
    requests: int | None = None
    unpriced: int | None = None
    unmeasured: int | None = None
    approximate: int | None = None
    spend_micros: int | None = None
    spend_cents: int | None = None
    balance_micros: int


if TYPE_CHECKING:
    Lines = Iterable[Line]
else:  # what a caller receives, for the OpenAPI document
    Lines = list[Line]


class Statement(Struct):
    org_id: str
    month: str
    by: str
    start: datetime
    end: datetime
    is_final: bool
    lines: Lines
    meta: AnswerMeta


class _Usage(Struct, order=True, gc=False):
    """What the month booked for one group's usage in some month, on one plan."""

    group: str
    month: str
    plan: str
    requests: int = 0
    unpriced: int = 0
    unmeasured: int = 0
    approximate: int = 0
    spend_micros: int = 0
    spend_cents: int = 0


class _Balance(Struct, gc=False):
    opening_balance: int = 0
    topup: int = 0
    adjustment: int = 0


def statement(
    db: Database, reader: Database, scope: Scope, selection: StatementSelection, now_ms: int
) -> Statement:
    """`reader` may be a replica of `db`. The answer's `lines` can be gone through only once."""
    scope.require("admin")
    first = date.fromisoformat(f"{selection.month}-01")
    month = RangeSelection(org_id=selection.org_id, start=str(first), end=str(_month_after(first)))
    with reader.read() as tx:
        end_ms = make_query(tx, scope, month, now_ms).end_ms
    if now_ms >= end_ms:
        end_bookings_before(db, end_ms)

    with reader.read() as tx:
        query = make_query(tx, scope, month, now_ms, "booked")
        org_id = query.org_ids[0]
        teams = teams_at(tx, org_id, query.end_ms) if selection.by == "team" else None

        def group_of(value: str) -> str:
            return value if teams is None else teams.get(value, "")

        usage = _usage(tx, query, "project" if selection.by == "project" else "account", group_of)
        balances, lag = _balances(tx, query, group_of)
        names = names_of_kind(tx, org_id, selection.by)
    head = query.head
    return Statement(
        org_id=org_id,
        month=selection.month,
        by=selection.by,
        start=query.calendar.local(query.start_ms),
        end=query.calendar.local(query.end_ms),
        is_final=min(now_ms, head.booked_ms) >= query.end_ms and not head.is_ahead(now_ms),
        lines=_lines(selection, usage, balances, names),
        meta=meta_of(query, lag),
    )


def _month_after(first: date) -> date:
    return (first + timedelta(days=31)).replace(day=1)


def _usage(
    tx: Transaction, query: Query, column: str, group_of: Callable[[str], str]
) -> list[_Usage]:
    within = [(query.start_ms, query.end_ms)]
    booked = Scan(0, query.head.event_seq, query.org_ids, within, "booked")
    sums = [f"sum({name})" for name in (*_COUNTED, " + ".join(MONEY_MEASURES))]
    shape = Shape([column, _month_of_usage(query.calendar, query.end_ms), "plan"], sums)
    found: dict[tuple[str, str, str], _Usage] = {}
    for value, month, plan, *amounts in grouped_rows(tx, booked, shape):
        key = (group_of(value), sys.intern(month), sys.intern(plan))
        usage = found.get(key) or found.setdefault(key, _Usage(*key))
        for name, amount in zip((*_COUNTED, "spend_micros"), amounts, strict=True):
            setattr(usage, name, getattr(usage, name) + int(amount))
    return sorted(usage for key, usage in found.items() if usage != _Usage(*key))


def _month_of_usage(calendar: Calendar, end_ms: int) -> str:
    """SQL for the month in which a line occurred. The latest are tried first."""
    months = [date(1999, 12, 1)]
    while calendar.start_of(months[-1]) < end_ms and len(months) < 1_500:
        months.append(_month_after(months[-1]))
    cases = [f"WHEN occurred_ms >= {calendar.start_of(m)} THEN '{m:%Y-%m}'" for m in months[::-1]]
    return f"CASE {' '.join(cases)} END"


def _balances(
    tx: Transaction, query: Query, group_of: Callable[[str], str]
) -> tuple[dict[str, _Balance], int]:
    """Each group's opening balance, top-ups and adjustments; and the rollup's lag."""
    found, org_id = defaultdict[str, _Balance](_Balance), query.org_ids[0]
    earlier = structs.replace(query, start_ms=0, end_ms=query.start_ms)
    plan = Plan(tx, earlier, MONEY_OVERVIEW, None, ["account"], can_subtract=False)
    for _, account, *spent in chain(
        plan.rollup_rows(MONEY_MEASURES, summed=True),
        plan.log_rows([total_of_column(name) for name in MONEY_MEASURES]),
    ):
        found[group_of(account)].opening_balance -= sum(spent)
    for account, _, micros in posted_sums(tx, org_id, (0, query.start_ms)):
        found[group_of(account)].opening_balance += micros
    for account, kind, micros in posted_sums(tx, org_id, (query.start_ms, query.end_ms)):
        balance = found[group_of(account)]
        setattr(balance, kind, getattr(balance, kind) + micros)
    return found, plan.lag


def _lines(
    selection: StatementSelection,
    usage: list[_Usage],
    balances: Mapping[str, _Balance],
    names: Mapping[str, str],
) -> Iterator[Line]:
    totals = [total for plan in PLANS for total in _round_to_cents(usage, plan)]
    # A balance belongs to an account, so a project has none.
    has_balances = selection.by != "project"
    in_credit = (g for g, balance in balances.items() if has_balances and balance != _Balance())
    place = 0
    for group in sorted({*(each.group for each in usage), *in_credit}):
        lines = []
        while place < len(usage) and usage[place].group == group:
            kind: LineKind = "usage" if usage[place].month == selection.month else "other_month"
            spent = structs.asdict(usage[place])
            lines.append(Line(kind=kind, balance_micros=-spent["spend_micros"], **spent))
            place += 1
        if has_balances:
            lines = _with_balances(group, lines, balances.get(group, _Balance()))
        for line in lines:
            line.name = names.get(group)
            yield line
    whole = (sum(map(attrgetter(name), balances.values())) for name in _Balance.__struct_fields__)
    yield from _with_balances(None, totals, _Balance(*whole))


def _with_balances(group: str | None, usage: list[Line], balance: _Balance) -> list[Line]:
    posted: dict[LineKind, int] = {"topup": balance.topup, "adjustment": balance.adjustment}
    lines = [
        Line(group=group, kind="opening_balance", balance_micros=balance.opening_balance),
        *usage,
        *(Line(group=group, kind=kind, balance_micros=n) for kind, n in posted.items() if n),
    ]
    closing_micros = sum(line.balance_micros for line in lines)
    return [*lines, Line(group=group, kind="closing_balance", balance_micros=closing_micros)]


def _round_to_cents(usage: list[_Usage], plan: str) -> list[Line]:
    """Set the cents of one plan's usage, and return the plan's total if it has one to show."""
    of_plan = [each for each in usage if each.plan == plan]
    groups = [list(own) for _, own in groupby(of_plan, attrgetter("group"))]
    spent = [sum(each.spend_micros for each in own) for own in groups]
    micros, cents = sum(spent), to_cents(sum(spent))
    for own, share in zip(groups, apportion(cents, spent), strict=True):
        for each, part in zip(own, apportion(share, [u.spend_micros for u in own]), strict=True):
            each.spend_cents = part
    total = Line(group=None, kind="total", plan=plan, balance_micros=-micros)
    total.spend_micros, total.spend_cents = micros, cents
    for name in _COUNTED:
        setattr(total, name, sum(map(attrgetter(name), of_plan)))
    return [total] if of_plan or plan == PLANS[0] else []

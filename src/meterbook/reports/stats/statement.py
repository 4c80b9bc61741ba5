"""A month's statement. It goes by booking time, so once the month is over it never changes."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import Annotated, Literal, TypeVar

from msgspec import Meta, Struct, structs

from meterbook.books.owners.directory import names_for, teams_at
from meterbook.core.calendar import Calendar
from meterbook.core.dimensions import PLANS
from meterbook.core.measures import MONEY_MEASURES
from meterbook.core.scope import Scope
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import AnswerMeta, Query, RangeSelection, make_query, meta_of
from meterbook.storage.database import Database
from meterbook.storage.ledger import posted_sums
from meterbook.storage.log.reading import Shape, read_rows
from meterbook.storage.log.scan import Scan
from meterbook.storage.transaction import Transaction

Key = TypeVar("Key", str, int)
LineKind = Literal[
    "opening_balance", "usage", "other_month", "topup", "adjustment", "closing_balance", "total"
]

_MICROS_PER_CENT = 10_000
_COUNTED = ("requests", "unpriced", "unmeasured")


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
    spend_micros: int | None = None
    spend_cents: int | None = None
    balance_micros: int


class Statement(Struct):
    org_id: str
    month: str
    by: str
    start: datetime
    end: datetime
    is_final: bool
    lines: list[Line]
    meta: AnswerMeta


def statement(db: Database, scope: Scope, selection: StatementSelection, now_ms: int) -> Statement:
    scope.require("admin")
    first = date.fromisoformat(f"{selection.month}-01")
    month = RangeSelection(org_id=selection.org_id, start=str(first), end=str(_month_after(first)))
    with db.read() as tx:
        query = make_query(tx, scope, month, now_ms, "booked")
        org_id = query.org_ids[0]
        teams = teams_at(tx, org_id, query.end_ms) if selection.by == "team" else None
        usage = _usage(tx, query, selection, teams)
        balances, lag = _balances(tx, query)
        # A balance belongs to an account, so a project has none.
        of_groups: dict[str, Counter[str]] = defaultdict(Counter)
        for account, amounts in balances.items() if selection.by != "project" else ():
            of_groups[account if teams is None else teams.get(account, "")].update(amounts)
        groups = sorted(
            {*usage, *(group for group, sums in of_groups.items() if any(sums.values()))}
        )
        names = names_for(tx, org_id, [selection.by], [(group,) for group in groups]).get(
            selection.by, {}
        )

    totals = [total for plan in PLANS for total in _round_to_cents(usage, plan)]
    lines: list[Line] = []
    for group in groups:
        own = usage.get(group, [])
        own = own if selection.by == "project" else _with_balances(group, own, of_groups[group])
        lines += [structs.replace(line, name=names.get(group)) for line in own]
    whole = Counter[str]()
    for amounts in balances.values():
        whole.update(amounts)
    start, end = map(query.calendar.local, (query.start_ms, query.end_ms))
    lines += _with_balances(None, totals, whole)
    is_final = now_ms >= query.end_ms
    return Statement(
        org_id, selection.month, selection.by, start, end, is_final, lines, meta_of(query, lag)
    )


def _month_after(first: date) -> date:
    return (first + timedelta(days=31)).replace(day=1)


def _usage(
    tx: Transaction, query: Query, selection: StatementSelection, teams: Mapping[str, str] | None
) -> dict[str, list[Line]]:
    booked = Scan(
        0, query.head.event_seq, query.org_ids, [(query.start_ms, query.end_ms)], "booked"
    )
    column = "project" if selection.by == "project" else "account"
    sums = [f"sum({name})" for name in (*_COUNTED, " + ".join(MONEY_MEASURES))]
    shape = Shape([column, "plan", _month_of_usage(query.calendar, query.end_ms)], sums)
    totals: dict[tuple[str, str, str], list[int]] = defaultdict(lambda: [0] * len(sums))
    for value, plan, month, *amounts in read_rows(tx, booked, shape):
        total = totals[value if teams is None else teams.get(value, ""), month, plan]
        total[:] = [a + int(b) for a, b in zip(total, amounts, strict=True)]
    lines: dict[str, list[Line]] = {}
    for (group, month, plan), (*counts, spend_micros) in sorted(totals.items()):
        if spend_micros or any(counts):
            line = Line(
                group=group,
                kind="usage" if month == selection.month else "other_month",
                month=month,
                plan=plan,
                spend_micros=spend_micros,
                balance_micros=-spend_micros,
            )
            line.requests, line.unpriced, line.unmeasured = counts
            lines.setdefault(group, []).append(line)
    return lines


def _month_of_usage(calendar: Calendar, end_ms: int) -> str:
    """SQL for the month in which a line occurred. The latest are tried first."""
    months = [date(1999, 12, 1)]
    while calendar.start_of(months[-1]) < end_ms and len(months) < 1_500:
        months.append(_month_after(months[-1]))
    cases = [f"WHEN occurred_ms >= {calendar.start_of(m)} THEN '{m:%Y-%m}'" for m in months[::-1]]
    return f"CASE {' '.join(cases)} END"


def _balances(tx: Transaction, query: Query) -> tuple[dict[str, Counter[str]], int]:
    """By account: the opening balance, and the month's top-ups and adjustments."""
    found: dict[str, Counter[str]] = defaultdict(Counter)
    earlier = structs.replace(query, start_ms=0, end_ms=query.start_ms)
    spent = aggregate(tx, earlier, MONEY_OVERVIEW, None, ["account"])
    for (_, account), sums in spent.sums.items():
        found[account]["opening_balance"] -= sums.amount_micros
    for account, _, micros in posted_sums(tx, query.org_ids[0], (0, query.start_ms)):
        found[account]["opening_balance"] += micros
    for account, kind, micros in posted_sums(tx, query.org_ids[0], (query.start_ms, query.end_ms)):
        found[account][kind] += micros
    return found, spent.lag


def _with_balances(group: str | None, usage: list[Line], amounts: Counter[str]) -> list[Line]:
    kinds: tuple[LineKind, ...] = ("topup", "adjustment")
    lines = [
        Line(group=group, kind="opening_balance", balance_micros=amounts["opening_balance"]),
        *usage,
        *(Line(group=group, kind=k, balance_micros=amounts[k]) for k in kinds if amounts[k]),
    ]
    closing_micros = sum(line.balance_micros for line in lines)
    return [*lines, Line(group=group, kind="closing_balance", balance_micros=closing_micros)]


def _round_to_cents(usage: dict[str, list[Line]], plan: str) -> list[Line]:
    """Set the cents of one plan's lines, and return its total, if it has one to show."""
    groups = {
        group: [line for line in lines if line.plan == plan] for group, lines in usage.items()
    }
    spent = {
        group: sum(line.spend_micros or 0 for line in lines) for group, lines in groups.items()
    }
    micros = sum(spent.values())
    cents = round(micros, -4) // _MICROS_PER_CENT
    for group, share in _apportion(cents, spent).items():
        of_lines = {place: line.spend_micros or 0 for place, line in enumerate(groups[group])}
        for place, line_cents in _apportion(share, of_lines).items():
            groups[group][place].spend_cents = line_cents
    every = [line for lines in groups.values() for line in lines]
    total = Line(group=None, kind="total", plan=plan, balance_micros=-micros)
    total.spend_micros, total.spend_cents = micros, cents
    for name in _COUNTED:
        setattr(total, name, sum(getattr(line, name) for line in every))
    return [total] if every or plan == PLANS[0] else []


def _apportion(cents: int, micros: Mapping[Key, int]) -> dict[Key, int]:
    """Round each part down, and give the cents left over to the largest remainders."""
    shares = {key: amount // _MICROS_PER_CENT for key, amount in micros.items()}
    by_remainder = sorted(micros, key=lambda key: -(micros[key] % _MICROS_PER_CENT))
    for key in by_remainder[: cents - sum(shares.values())]:
        shares[key] += 1
    return shares

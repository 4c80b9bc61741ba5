"""A month's statement, by booking time or by occurrence. Once it is closed it never changes.

Only a few numbers are held for each group. The lines are made from them as they are sent.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import groupby, product
from operator import attrgetter
from typing import TYPE_CHECKING, Literal, get_args

from msgspec import UNSET, Struct, UnsetType, structs

from meterbook.books.owners.directory import names_of_kind
from meterbook.books.owners.teams import read_teams, teams_before
from meterbook.core.calendar import first_day, month_after
from meterbook.core.dimensions import PLANS, TEAM
from meterbook.core.measures import MONEY_MEASURES
from meterbook.core.scope import READERS, SERVICE, Scope
from meterbook.core.teams import Teams
from meterbook.core.times import to_datetime
from meterbook.reports.stats.cents import Key, apportion, by_levels, to_cents
from meterbook.reports.stats.figures import TOKEN_BUCKETS
from meterbook.reports.stats.fixed_costs import fixed_shares
from meterbook.reports.stats.parties import OWNERS, Parties, StatementSelection
from meterbook.reports.stats.periods import Part, Period, period_of
from meterbook.reports.stats.planner import grouped_rows
from meterbook.reports.stats.query import (
    AnswerMeta,
    Query,
    RangeSelection,
    check_accounts,
    make_query,
)
from meterbook.reports.stats.statement_balances import Balances, Posted, balances_of
from meterbook.storage.closings import Closing, read_closings
from meterbook.storage.database import Database
from meterbook.storage.log.scan import Basis
from meterbook.storage.log.shape import Shape
from meterbook.storage.transaction import Transaction

LineKind = Literal[
    "opening_balance", "usage", "other_month", "fixed", Posted, "closing_balance", "total"
]

_DOUBTS = ("unpriced", "unmeasured", "approximate")
_COUNTED = ("requests", *_DOUBTS, *TOKEN_BUCKETS, "pending")


class StatementLine(Struct, kw_only=True):
    """`other_month` is what this month booked for usage of another, which `month` names.

    Counts are changes too: a request that was settled this month is -1 unpriced. `spend_cents` is
    rounded so that the lines of each plan add up to its total. A line with a null `group` is about
    the whole statement. A `fixed` line names its `fixed_cost`, and changes no balance.
    A user gets `pending` in place of the three counts of doubtful requests.
    """

    group: str | None
    name: str | None = None
    kind: LineKind
    month: str | None = None
    plan: str | None = None
    requests: int | None = None
    unpriced: int | UnsetType | None = None
    unmeasured: int | UnsetType | None = None
    approximate: int | UnsetType | None = None
    spend_micros: int | None = None
    spend_cents: int | None = None
    balance_micros: int
    input_tokens: int | UnsetType | None = None
    cache_read_tokens: int | UnsetType | None = None
    cache_write_tokens: int | UnsetType | None = None
    output_tokens: int | UnsetType | None = None
    fixed_cost: str | None = None
    pending: int | UnsetType | None = None


if TYPE_CHECKING:
    StatementLines = Iterable[StatementLine]
else:  # what a caller receives, for the OpenAPI document
    StatementLines = list[StatementLine]


class Statement(Struct):
    org_id: str
    month: str
    by: str
    start: datetime
    end: datetime
    is_final: bool
    lines: StatementLines
    meta: AnswerMeta
    basis: Basis
    account: str | None
    team: str | None
    closed_at: datetime | None
    tags: dict[str, list[str]]
    org_name: str | None
    account_name: str | None
    # If nobody on it has, a balance is only all past spend with its sign changed.
    has_prepaid: bool


class _Charge(Struct, order=True, gc=False):
    """What the month booked for one group's usage in some month, or its share of a fixed cost."""

    key: Key
    month: str
    plan: str
    fixed_cost: str = ""
    requests: int = 0
    unpriced: int = 0
    unmeasured: int = 0
    approximate: int = 0
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    pending: int = 0
    spend_micros: int = 0
    spend_cents: int = 0


def statement(db: Database, scope: Scope, selection: StatementSelection, now_ms: int) -> Statement:
    """The answer's `lines` can be gone through only once."""
    scope.require(*READERS, "user")
    org_id, month, parties = scope.org(selection.org_id), selection.month, Parties(scope, selection)
    account, team = (parties.wanted.get(name, [None])[0] for name in ("account", TEAM))
    with db.read() as tx:
        # `parties` narrows it to what the caller may see.
        query = make_query(tx, SERVICE, RangeSelection(org_id=org_id), now_ms, selection.basis)
        period = period_of(month, query.calendar, query.head, read_closings(tx, org_id))
        teams = read_teams(tx, org_id, period.closing)
        check_accounts(scope, teams, parties.wanted.get("account", ()))
        parts = [(part, teams) for part in (period.own, *period.others)]
        if period.closing and period.closing.hides_moves and parties.by_team:
            parts = _as_released(tx, query, period, period.closing, teams)
        charges, spent = _usage(tx, query, month, parts, parties)
        balances = Balances({})
        if parties.has_balances:
            balances = balances_of(tx, query, period, parties, parts[0][1], spent)
        if not parties.of_key:
            shares = fixed_shares(tx, query, month, period, parties, teams)
            charges += [_Charge(k, month, PLANS[0], id_, spend_micros=n) for k, id_, n in shares]
        names = {
            kind: names_of_kind(tx, org_id, kind, period.directory_no)
            for kind in {"org", selection.by, *["account"] * bool(account)}
        }
    _round_to_cents(charges)
    shown = sorted(each for each in charges if parties.is_shown(each.key))
    (start_ms, end_ms), calendar, closing = period.own.times, period.own.calendar, period.closing
    lag, currency = 0 if closing else balances.lag, query.installation.currency
    lines = _lines(month, parties, shown, balances.groups, names[selection.by])
    hidden = dict.fromkeys(hidden_from(scope), UNSET)
    return Statement(
        org_id=org_id,
        month=month,
        by=selection.by,
        start=calendar.local(start_ms),
        end=calendar.local(end_ms),
        is_final=closing is not None,
        lines=(structs.replace(line, **hidden) for line in lines),
        meta=AnswerMeta(period.own.event_seqs[1], lag, calendar.name, currency),
        basis=selection.basis,
        account=account,
        team=team,
        closed_at=to_datetime(closing.closed_ms) if closing else None,
        tags=selection.filters,
        org_name=names["org"].get(org_id),
        account_name=names["account"].get(account) if account else None,
        has_prepaid=balances.has_prepaid,
    )


def hidden_from(scope: Scope) -> tuple[str, ...]:
    doubts = _DOUBTS if scope.role == "user" else ("pending",)
    return doubts if scope.sees_tokens else (*doubts, *TOKEN_BUCKETS)


def _as_released(
    tx: Transaction, query: Query, period: Period, closing: Closing, teams: Teams
) -> list[tuple[Part, Teams]]:
    """The teams of a month that an earlier release closed.

    All that was booked in it went by its end. Late usage went by the closing of its own month.
    """
    if query.basis == "booked":
        return [(period.own, teams_before(tx, closing, period.own.times[1]))]
    parts, start_ms = [(period.own, teams)], 0
    for late, earlier in product(period.others, read_closings(tx, closing.org_id)):
        if earlier.end_ms <= late.times[1]:
            part = late._replace(times=(start_ms, start_ms := earlier.end_ms))
            parts.append((part, read_teams(tx, closing.org_id, earlier)))
    return parts


def _usage(
    tx: Transaction, query: Query, month: str, parts: list[tuple[Part, Teams]], parties: Parties
) -> tuple[list[_Charge], Counter[tuple[str, str]]]:
    """Every party's usage; and, if teams matter, each account's spend in each team."""
    sums = [f"sum({name})" for name in (*_COUNTED[:-1], "user_pending", " + ".join(MONEY_MEASURES))]
    found: dict[tuple[Key, str, str], _Charge] = {}
    spent = Counter[tuple[str, str]]()
    for place, (part, teams) in enumerate(parts):
        is_all_own = place == 0 and query.basis == "occurred"
        of_month = f"'{month}' || ''" if is_all_own else _month_of_usage(part)
        for row in grouped_rows(
            tx,
            part.scan(query, teams)._replace(filters=parties.of_key),
            Shape([of_month, "plan", *parties.columns], sums),
        ):
            labels, amounts = dict(zip(parties.columns, row[2:], strict=False)), row[-len(sums) :]
            key = (parties.key_of(labels), sys.intern(row[0]), sys.intern(row[1]))
            usage = found.get(key) or found.setdefault(key, _Charge(*key))
            for name, amount in zip((*_COUNTED, "spend_micros"), amounts, strict=True):
                setattr(usage, name, getattr(usage, name) + int(amount))
            if parties.by_team:
                spent[labels["account"], labels[TEAM]] += int(amounts[-1])
    return [usage for key, usage in found.items() if usage != _Charge(*key)], spent


def _month_of_usage(part: Part) -> str:
    """SQL for the month in which a line occurred. The latest are tried first."""
    starts = {(month := "1999-12"): 0}
    while starts[month] < part.times[1] and len(starts) < 1_500:
        month = month_after(month)
        starts[month] = part.calendar.start_of(first_day(month))
    cases = [f"WHEN occurred_ms >= {ms} THEN '{month}'" for month, ms in reversed(starts.items())]
    return f"CASE {' '.join(cases)} END"


def _round_to_cents(charges: list[_Charge]) -> None:
    for plan in PLANS:
        own = {(*c.key, c.month, c.fixed_cost): c for c in charges if c.plan == plan}
        micros = {key: each.spend_micros for key, each in own.items()}
        for key, cents in by_levels(to_cents(sum(micros.values())), micros, apportion).items():
            own[key].spend_cents = cents


def _lines(
    month: str,
    parties: Parties,
    charges: list[_Charge],
    balances: Mapping[str, Counter[str]],
    names: Mapping[str, str],
) -> Iterator[StatementLine]:
    def line_of(group: str | None, kind: LineKind, plan: str, of: list[_Charge]) -> StatementLine:
        summed = ("spend_micros", "spend_cents", *_COUNTED * (kind != "fixed"))
        balance_micros = -sum(each.spend_micros for each in of if not each.fixed_cost)
        line = StatementLine(group=group, kind=kind, plan=plan, balance_micros=balance_micros)
        return structs.replace(line, **{name: sum(map(attrgetter(name), of)) for name in summed})

    by_group = {group: list(own) for group, own in groupby(charges, lambda each: each.key[-1])}
    # A balance belongs to an account, so a project, a model or a tag has none.
    has_balances = parties.has_balances and parties.by in OWNERS
    in_credit = (group for group, each in balances.items() if has_balances and any(each.values()))
    for group in sorted({*by_group, *in_credit}):
        lines = []
        for each in by_group.get(group, ()):
            kind: LineKind = "usage" if each.month == month else "other_month"
            line = line_of(group, "fixed" if each.fixed_cost else kind, each.plan, [each])
            line.month, line.fixed_cost = each.month, each.fixed_cost or None
            lines.append(line)
        if has_balances:
            lines = _with_balances(group, lines, balances.get(group, Counter()))
        for line in lines:
            line.name = names.get(group)
            yield line
    of_plans = {plan: [each for each in charges if each.plan == plan] for plan in PLANS}
    totals = [line_of(None, "total", p, of) for p, of in of_plans.items() if of or p == PLANS[0]]
    whole = Counter[str]()
    for figures in balances.values():
        whole.update(figures)
    yield from _with_balances(None, totals, whole) if parties.has_balances else totals


def _with_balances(
    group: str | None, charges: list[StatementLine], balance: Counter[str]
) -> list[StatementLine]:
    posted = (kind for kind in get_args(Posted) if balance[kind])
    lines = [
        StatementLine(
            group=group, kind="opening_balance", balance_micros=balance["opening_balance"]
        ),
        *charges,
        *(StatementLine(group=group, kind=kind, balance_micros=balance[kind]) for kind in posted),
    ]
    closing_micros = sum(line.balance_micros for line in lines)
    return [
        *lines,
        StatementLine(group=group, kind="closing_balance", balance_micros=closing_micros),
    ]

"""A month's statement, by booking time or by occurrence. Once it is final it never changes.

Only a few numbers are held for each group. The lines are made from them as they are sent.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import chain, groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, structs

from meterbook.books.admin.closing import end_bookings_before
from meterbook.books.owners.directory import names_of_kind
from meterbook.core.calendar import first_day, month_after, range_of
from meterbook.core.dimensions import PLANS
from meterbook.core.errors import BadInput, Forbidden
from meterbook.core.measures import MONEY_MEASURES
from meterbook.core.scope import READERS, Scope
from meterbook.core.tags import TAG_PREFIX
from meterbook.core.times import to_datetime
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from meterbook.reports.stats.cents import apportion, to_cents
from meterbook.reports.stats.parties import Parties, StatementSelection
from meterbook.reports.stats.periods import Part, Period, period_of
from meterbook.reports.stats.planner import Plan, grouped_rows
from meterbook.reports.stats.query import (
    AnswerMeta,
    Query,
    RangeSelection,
    check_accounts,
    make_query,
    scoped_filters,
)
from meterbook.storage.closings import read_closings
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.ledger import posted_sums
from meterbook.storage.log.scan import Basis, Scan
from meterbook.storage.log.shape import Shape, total_of_column
from meterbook.storage.transaction import Transaction

LineKind = Literal[
    "opening_balance", "usage", "other_month", "topup", "adjustment", "closing_balance", "total"
]

_COUNTED = ("requests", "unpriced", "unmeasured", "approximate")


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
    basis: Basis
    account: str | None
    team: str | None
    closed_at: datetime | None
    tags: dict[str, list[str]]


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
    scope.require(*READERS)
    org_id = scope.org(selection.org_id)
    if scope.team and selection.account is None:
        if selection.team not in (None, scope.team):
            raise Forbidden("team: this token is for another team")
        selection = structs.replace(selection, team=scope.team)
    if selection.account is not None and selection.team is not None:
        raise BadInput("account, team: give only one")
    if others := [name for name in selection.filters if not name.startswith(TAG_PREFIX)]:
        raise BadInput(f"{others[0]}: a statement can be narrowed by account, team and tags only")
    scoped_filters(scope, selection.filters)
    if selection.basis == "booked":
        with reader.read() as tx:
            end_ms = range_of(selection.month, read_installation(tx).calendar)[1]
        if now_ms >= end_ms:
            end_bookings_before(db, end_ms)

    with reader.read() as tx:
        query = make_query(tx, scope, RangeSelection(org_id=org_id), now_ms, selection.basis)
        head, closings = query.head, read_closings(tx, org_id)
        period = period_of(selection.month, query.calendar, head, closings)
        if selection.account is not None:
            check_accounts(tx, scope, [selection.account], period.own.times[1])
        parties = Parties(tx, org_id, selection, period, closings)
        usage = _usage(tx, query, period, parties)
        balances, lag = ({}, 0) if selection.filters else _balances(tx, query, period, parties)
        names = names_of_kind(tx, org_id, selection.by, period.directory_no)
    (start_ms, end_ms), calendar, closing = period.own.times, period.own.calendar, period.closing
    has_ended = min(now_ms, head.booked_ms) >= end_ms and not head.is_ahead(now_ms)
    currency = query.installation.currency
    return Statement(
        org_id=org_id,
        month=selection.month,
        by=selection.by,
        start=calendar.local(start_ms),
        end=calendar.local(end_ms),
        is_final=closing is not None or (has_ended and selection.basis == "booked"),
        lines=_lines(selection, usage, balances, names),
        meta=AnswerMeta(period.own.event_seqs[1], 0 if closing else lag, calendar.name, currency),
        basis=selection.basis,
        account=selection.account,
        team=selection.team,
        closed_at=to_datetime(closing.closed_ms) if closing else None,
        tags=selection.filters,
    )


def _scan(query: Query, part: Part) -> Scan:
    return Scan(*part.event_seqs, query.org_ids, [part.times], query.basis)


def _usage(tx: Transaction, query: Query, period: Period, parties: Parties) -> list[_Usage]:
    sums = [f"sum({name})" for name in (*_COUNTED, " + ".join(MONEY_MEASURES))]
    columns = ["account", *[parties.selection.by] * (not parties.selection.is_by_owner)]
    found: dict[tuple[str, str, str], _Usage] = {}
    for part in (period.own, *period.others):
        is_all_own = part is period.own and query.basis == "occurred"
        of_month = f"'{parties.selection.month}' || ''" if is_all_own else _month_of_usage(part)
        for row in grouped_rows(
            tx,
            _scan(query, part)._replace(filters=parties.selection.filters),
            Shape([of_month, "plan", *columns], sums),
        ):
            (month, plan, account, *label), amounts = row[: -len(sums)], row[-len(sums) :]
            if (group := parties.group_of(account, "".join(label), month)) is not None:
                key = (group, sys.intern(month), sys.intern(plan))
                usage = found.get(key) or found.setdefault(key, _Usage(*key))
                for name, amount in zip((*_COUNTED, "spend_micros"), amounts, strict=True):
                    setattr(usage, name, getattr(usage, name) + int(amount))
    return sorted(usage for key, usage in found.items() if usage != _Usage(*key))


def _month_of_usage(part: Part) -> str:
    """SQL for the month in which a line occurred. The latest are tried first."""
    starts = {(month := "1999-12"): 0}
    while starts[month] < part.times[1] and len(starts) < 1_500:
        month = month_after(month)
        starts[month] = part.calendar.start_of(first_day(month))
    cases = [f"WHEN occurred_ms >= {ms} THEN '{month}'" for month, ms in reversed(starts.items())]
    return f"CASE {' '.join(cases)} END"


def _balances(
    tx: Transaction, query: Query, period: Period, parties: Parties
) -> tuple[dict[str, _Balance], int]:
    """Each group's opening balance, top-ups and adjustments; and the rollup's lag."""
    found, org_id = defaultdict[str | None, _Balance](_Balance), query.org_ids[0]
    before, money = (0, period.own.times[0]), [total_of_column(name) for name in MONEY_MEASURES]
    earlier = structs.replace(query, start_ms=0, end_ms=before[1])
    plan = Plan(tx, earlier, MONEY_OVERVIEW, None, ["account"], can_subtract=False)
    for _, account, *spent in chain(
        plan.rollup_rows(MONEY_MEASURES, summed=True), plan.log_rows(money)
    ):
        found[parties.group_of(account)].opening_balance -= sum(spent)
    for account, _, micros in posted_sums(tx, org_id, before, (0, query.head.entry_no)):
        found[parties.group_of(account)].opening_balance += micros
    for part in period.not_yet_stated:
        for account, *spent in grouped_rows(tx, _scan(query, part), Shape(["account"], money)):
            found[parties.group_of(account)].opening_balance += sum(spent)
        for account, _, micros in posted_sums(tx, org_id, part.times, part.entry_nos):
            found[parties.group_of(account)].opening_balance -= micros
    for part in (period.own, *period.others):
        for account, kind, micros in posted_sums(tx, org_id, part.times, part.entry_nos):
            balance = found[parties.group_of(account)]
            setattr(balance, kind, getattr(balance, kind) + micros)
    return {group: each for group, each in found.items() if group is not None}, plan.lag


def _lines(
    selection: StatementSelection,
    usage: list[_Usage],
    balances: Mapping[str, _Balance],
    names: Mapping[str, str],
) -> Iterator[Line]:
    totals = [total for plan in PLANS for total in _round_to_cents(usage, plan)]
    # A balance belongs to an account, so a project or a tag has none.
    has_balances = selection.is_by_owner and not selection.filters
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
    yield from totals if selection.filters else _with_balances(None, totals, _Balance(*whole))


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

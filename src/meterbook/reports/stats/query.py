"""A question, as a value. The only way to make one passes through the caller's Scope."""

from collections.abc import Collection, Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct, field, structs

from meterbook.books.owners.teams import read_teams
from meterbook.core.calendar import Calendar, calendar_for
from meterbook.core.dimensions import DIMENSIONS, HIDDEN_FROM_USERS, TEAM
from meterbook.core.errors import BadInput, Forbidden
from meterbook.core.provider_ids import endpoint_for, sees_provider_ids, without_ids
from meterbook.core.scope import READERS, Scope
from meterbook.core.tags import SESSION, TAG_PREFIX, is_tag
from meterbook.core.teams import Teams
from meterbook.core.text import check_name
from meterbook.core.times import DAY_MS
from meterbook.storage.installation import Installation, read_installation
from meterbook.storage.labels import EVERY_VALUE, AllBut, Filters, Values, both, used_values
from meterbook.storage.log.head import Head, read_head
from meterbook.storage.log.scan import Basis
from meterbook.storage.moves import Absences
from meterbook.storage.overflow import resolve_other
from meterbook.storage.transaction import Transaction

DEFAULT_RANGE_MS = 30 * DAY_MS
FILTER_VALUES_MAX = 1_000
_STORED_ENDPOINTS_MAX = 20_000
# With the session and any tag, these can be filtered and grouped by.
NAMES = (*DIMENSIONS, TEAM)

Compare = Annotated[
    Literal["previous"], Meta(description="Also give the period of the same length before")
]
When = Annotated[
    str,
    Meta(
        description="RFC 3339; a date, `today` or `yesterday`, meaning its local beginning; "
        "or a duration back from now, such as `7d`"
    ),
]


class Selection(Struct, kw_only=True):
    """What a caller asks about, unchecked. Each dimension in `filters` is its own parameter."""

    org_id: str | None = None
    tz: str | None = None
    filters: dict[str, list[str]] = field(default_factory=dict)


class RangeSelection(Selection, kw_only=True):
    start: When | None = None
    end: When | None = None


class Query(Struct, frozen=True):
    org_ids: tuple[str, ...]
    filters: Filters
    start_ms: int
    end_ms: int
    basis: Basis
    calendar: Calendar
    now_ms: int
    installation: Installation
    head: Head
    # If so, endpoints that differ only in a provider's id are one, with `{id}` in its place.
    hides_ids: bool


class AnswerMeta(Struct):
    as_of_seq: int
    lag: int
    timezone: str
    currency: str


def make_query(
    tx: Transaction, scope: Scope, selection: RangeSelection, now_ms: int, basis: Basis = "occurred"
) -> Query:
    scope.require(*READERS, "user")
    org_id = scope.org(selection.org_id)
    asked_for = scoped_filters(scope, selection.filters)
    installation = read_installation(tx)
    calendar = installation.calendar if selection.tz is None else calendar_for(selection.tz)
    start = selection.start
    start_ms = None if start is None else calendar.parse_edge("start", start, now_ms)
    if selection.end is None:
        end_ms = max(now_ms + 1, start_ms or 0)
    else:
        end_ms = calendar.parse_edge("end", selection.end, now_ms)
    if start_ms is None:
        start_ms = end_ms - DEFAULT_RANGE_MS
    if start_ms > end_ms:
        raise BadInput("start: is after end")
    teams = read_teams(tx, org_id) if TEAM in asked_for else Teams()
    check_accounts(scope, teams, asked_for.get("account", ()))
    hides_ids = not sees_provider_ids(scope)
    if hides_ids:
        asked_for = with_stored_endpoints(tx, org_id, asked_for)
    filters = with_teams_resolved(resolve_other(tx, org_id, asked_for), teams)
    return Query(
        (org_id,),
        filters,
        start_ms,
        end_ms,
        basis,
        calendar,
        now_ms,
        installation,
        read_head(tx),
        hides_ids,
    )


def with_stored_endpoints(
    tx: Transaction, org_id: str, asked_for: dict[str, list[str]]
) -> dict[str, list[str]]:
    """Make a filter on endpoints match every stored one that is shown as one of them."""
    if not (shown := set(asked_for.get("endpoint", ()))):
        return asked_for
    stored = {each for each in used_values(tx, org_id, "endpoint") if without_ids(each) in shown}
    if len(stored) > _STORED_ENDPOINTS_MAX:
        raise BadInput(f"endpoint: stands for more than {_STORED_ENDPOINTS_MAX:,} stored paths")
    return asked_for | {"endpoint": sorted(shown | stored)}


def with_teams_resolved(asked_for: Mapping[str, Values], teams: Teams) -> Filters:
    """A team becomes all the accounts that it ever had, and when they were not in it."""
    filters = dict(asked_for)
    if (wanted := filters.pop(TEAM, None)) is None:
        return filters
    crossings = {account: teams.crossings(account, wanted) for account in teams.latest}
    never = frozenset(account for account, times in crossings.items() if times == [0])
    ever: Values = AllBut(never) if "" in wanted else [a for a in crossings if a not in never]
    accounts = filters["account"] = both(filters.get("account", EVERY_VALUE), ever)
    movers = {a: crossings[a] for a in teams.earlier if crossings[a] and a in accounts}
    return {**filters, TEAM: Absences(movers)} if movers else filters


def check_accounts(scope: Scope, teams: Teams, accounts: Collection[str]) -> None:
    """A viewer of one team may ask only about the accounts that it has, or once had."""
    if scope.team and any(scope.team not in teams.ever_of(account) for account in accounts):
        raise Forbidden("account: is not in the team that this token is for")


def period_before(query: Query) -> Query:
    start_ms = min(query.start_ms, max(0, 2 * query.start_ms - query.end_ms))
    return structs.replace(query, start_ms=start_ms, end_ms=query.start_ms)


def scoped_filters(scope: Scope, selection: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The filters asked for, checked, and narrowed to what the scope may see."""
    filters = dict(selection)
    for name, values in filters.items():
        check_dimension(scope, name, "filter", NAMES)
        if len(values) > FILTER_VALUES_MAX:
            raise BadInput(f"{name}: a filter has at most {FILTER_VALUES_MAX:,} values")
        choices = DIMENSIONS[name].choices if name in DIMENSIONS else ()
        for value in values:
            if check_name(name, value) not in (choices or [value]):
                raise BadInput(f"{name}: must be one of {', '.join(choices)}")
    if any(endpoint_for(scope, each) != each for each in filters.get("endpoint", ())):
        raise Forbidden("endpoint: leave out the query, and write {id} in place of a provider's id")
    if scope.team:
        if set(filters.get(TEAM, ())) - {scope.team}:
            raise Forbidden("team: this token is for another team")
        filters[TEAM] = [scope.team]
    if scope.role == "user":
        # Someone who signed in with a key has no account. They see that key's spend in every
        # account.
        own = {"account": scope.account_id} if scope.account_id or not scope.key else {}
        for name, value in (own | ({"key": scope.key} if scope.key else {})).items():
            if set(filters.get(name, ())) - {value}:
                raise Forbidden(f"{name}: this token is for another {name}")
            filters[name] = [value]
    return filters


def check_dimension(
    scope: Scope, name: str, field: str, choices: Collection[str] = DIMENSIONS
) -> None:
    if name not in choices and not is_tag(name):
        listed = ", ".join((*choices, SESSION, f"{TAG_PREFIX}NAME"))
        raise BadInput(f"{field}: {name[:40]!r} is not one of {listed}")
    if scope.role == "user" and name in HIDDEN_FROM_USERS:
        raise Forbidden(f"{name}: is hidden from users")


def meta_of(query: Query, lag: int) -> AnswerMeta:
    return AnswerMeta(query.head.event_seq, lag, query.calendar.name, query.installation.currency)

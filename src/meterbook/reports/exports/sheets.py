"""What can be exported. Each is the same answer as the API's, flattened, under the same scope.

Lists are read a page at a time, each page in a snapshot of its own: one long read would keep
SQLite's write-ahead log from being trimmed.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from operator import itemgetter
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from meterbook.books.owners.directory import KINDS, names_for
from meterbook.core.dimensions import DIMENSIONS, HIDDEN_FROM_USERS, TEAM
from meterbook.core.errors import BadInput
from meterbook.core.money import from_micros
from meterbook.core.paging import PAGE_SIZE_MAX, Paging
from meterbook.core.scope import READERS, Scope
from meterbook.core.tags import TAG_PREFIX
from meterbook.core.times import DAY_MS, HOUR_MS, to_ms
from meterbook.reports.exports.feed import ENTRY_COLUMNS, feed_sheet
from meterbook.reports.exports.focus import focus_sheet
from meterbook.reports.exports.formats import NEXT_SEQ, File, Format, Sheet, write_file
from meterbook.reports.stats.analysis import Apart, break_down, breakdowns, sums_on_plans
from meterbook.reports.stats.figures import TOKEN_BUCKETS, TOKENS, shown, total_of
from meterbook.reports.stats.ledger import entry_page
from meterbook.reports.stats.query import Query, make_query
from meterbook.reports.stats.requests import RequestChoice, request_page
from meterbook.reports.stats.statement import Statement, hidden_from
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.labels import on_labels
from meterbook.storage.log.scan import Basis
from meterbook.storage.moves import Absences
from meterbook.storage.row import Kind
from meterbook.storage.transaction import Transaction

What = Literal["requests", "executions", "ledger", "breakdown", "focus"]

_EXECUTION: dict[str, type] = {
    "event_time": datetime,
    **dict.fromkeys(("event_id", *DIMENSIONS, "quality", "error_class", "error_code"), str),
    **dict.fromkeys(("revision", "http_status_code", "ttft_ms", "latency_ms", *TOKENS), int),
    **dict.fromkeys(("cache_write_1h_tokens", "web_searches", "amount_micros", "cost_micros"), int),
    **dict.fromkeys(("unpriced", "approximate"), bool),
    **dict.fromkeys(
        ("approximate_reason", "units", "session", "tags", "response_id", "import_id"), str
    ),
    "request_count": int,
}
# Columns that the first release did not have. They go last, in this order, so that no other moves.
_APPENDED = (
    "approximate",
    "approximate_reason",
    "units",
    "source",
    "client",
    "session",
    "tags",
    "request_count",
    "response_id",
    "import_id",
    "cost_micros",
    "cost",
    "margin_micros",
    "margin",
    "currency",
    "subscription_micros",
    "subscription",
)
_AFTER = f"For the ledger: all that is new since 0, or since an earlier answer's {NEXT_SEQ} header"
_encode_numbers = msgspec.json.Encoder(decimal_format="number").encode


class ExportSelection(RequestChoice, kw_only=True):
    format: Format = "csv"
    by: str | None = None
    plans: Apart | None = None
    basis: Basis | None = None
    kind: list[Kind] = field(default_factory=list)
    after: Annotated[int, Meta(ge=0, le=2**63 - 1, description=_AFTER)] | None = None


def export(
    db: Database,
    scope: Scope,
    what: What,
    selection: ExportSelection,
    now_ms: int,
    days_max: int | None,
) -> File:
    if (selection.by is None) == (what == "breakdown"):
        raise BadInput("by: is needed for a breakdown, and only for one")
    of_calls = what in ("requests", "executions")
    for name, fits in (
        ("kind", what == "ledger"),
        ("basis", what in ("ledger", "breakdown")),
        ("plans", what == "breakdown"),
        ("only", of_calls),
        ("id", of_calls),
    ):
        if getattr(selection, name) and not fits:
            raise BadInput(f"{name}: is not for this export")
    if (after := selection.after) is not None:
        whole = ExportSelection(org_id=selection.org_id, format=selection.format, after=after)
        if what != "ledger" or selection != whole:
            raise BadInput("after: is for the whole ledger, and takes no range and no filter")
        sheet, next_seq = feed_sheet(db, scope, selection.org_id, after)
        file = write_file(f"meterbook-ledger-after-{after}", _finished(sheet), selection.format)
        return file._replace(next_seq=str(next_seq))
    basis = selection.basis or ("booked" if what == "ledger" else "occurred")
    with db.read() as tx:
        query = make_query(tx, scope, selection, now_ms, basis)
    # A year of local days can be an hour longer than as many days of 24 hours.
    if days_max and query.end_ms - query.start_ms > days_max * DAY_MS + HOUR_MS:
        raise BadInput(f"start, end: an export covers at most {days_max} days")
    if what == "ledger":
        entries = _paged(
            db, lambda tx, paging: entry_page(tx, scope, query, selection.kind, paging)
        )
        columns = ENTRY_COLUMNS | _cost_for(scope)
        sheet = _finished(Sheet(columns, _pick(entries, columns)))
    elif what == "focus":
        scope.require(*READERS)
        sheet = focus_sheet(db, query)
    elif what == "breakdown":
        sheet = _breakdown(db, scope, query, selection)
    else:
        sheet = (_requests if what == "requests" else _executions)(db, scope, query, selection)
    return write_file(f"meterbook-{what}", sheet, selection.format)


def export_statement(scope: Scope, statement: Statement, format_: Format) -> File:
    columns: dict[str, type] = {
        **dict.fromkeys(("group", "name", "kind", "month", "plan"), str),
        **dict.fromkeys(("requests", "unpriced", "unmeasured", "approximate", "spend_cents"), int),
        **dict.fromkeys(("spend_micros", "balance_micros"), int),
    }
    later: dict[str, type] = {
        **dict.fromkeys(TOKEN_BUCKETS, int),
        "fixed_cost": str,
        "pending": int,
    }
    columns = {n: kind for n, kind in (columns | later).items() if n not in hidden_from(scope)}
    sheet = _finished(Sheet(columns, _pick(statement.lines, columns)), last=later)
    party = [statement.account or statement.team, *(of[0] for of in statement.tags.values())]
    # Each row says whose it is, so that an invoicing system needs nothing but the row.
    heading = {
        "statement_month": statement.month,
        "issuer": statement.org_name or statement.org_id,
        "party": ", ".join(filter(None, party)),
        "currency": statement.meta.currency,
    }
    whole = "(all)" if format_ == "csv" else None
    rows = ((whole if of is None else of, *rest, *heading.values()) for of, *rest in sheet.rows)
    parts = [statement.month, *filter(None, party)]
    parts += [f"by-{statement.by}"] * (statement.by != "account")
    parts += ["by-use"] * (statement.basis == "occurred")
    name = re.sub(r"[^\w.]+", "-", "-".join(parts))[:100].strip("-")
    sheet = Sheet(sheet.columns | dict.fromkeys(heading, str), rows)
    return write_file(f"meterbook-statement-{name}", sheet, format_)


def _requests(db: Database, scope: Scope, query: Query, choice: RequestChoice) -> Sheet:
    is_user = scope.role == "user"
    dimensions = [name for name in DIMENSIONS if not (is_user and name in HIDDEN_FROM_USERS)]
    columns: dict[str, type] = {
        "occurred_at": datetime,
        **dict.fromkeys(("request_id", *dimensions, "accounting", "session", "tags"), str),
        "request_count": int,
        **({} if is_user else {"quality": str, "unpriced": bool}),
        **({} if is_user else {"approximate": bool, "approximate_reason": str}),
        **dict.fromkeys((*(TOKENS if scope.sees_tokens else ()), "amount_micros"), int),
        **_cost_for(scope),
    }
    items = _paged(db, lambda tx, paging: request_page(tx, scope, query, choice, paging))
    return _finished(Sheet(columns, _pick(items, columns)))


def _executions(db: Database, scope: Scope, query: Query, choice: RequestChoice) -> Sheet:
    scope.require(*READERS)
    labels, absences = on_labels(query.filters), query.filters.get(TEAM)
    with db.read() as tx:
        currency = read_installation(tx).currency
    rows = (
        (
            request.occurred_at,
            request.request_id,
            *(_as_cell(getattr(execution, name)) for name in _EXECUTION),
            currency,
        )
        for request in _paged(db, lambda tx, paging: request_page(tx, scope, query, choice, paging))
        for execution in request.executions
        if all(_value_of(execution, name) in values for name, values in labels.items())
        and (
            not isinstance(absences, Absences)
            or absences.admits(execution.account, to_ms(request.occurred_at))
        )
    )
    columns = {"occurred_at": datetime, "request_id": str, **_EXECUTION, "currency": str}
    return _finished(Sheet(columns, rows))


def _breakdown(db: Database, scope: Scope, query: Query, asked: ExportSelection) -> Sheet:
    by, figures = breakdowns(scope, asked.by or ""), shown(scope, query.basis)
    with db.read() as tx:
        groups, _ = break_down(tx, query, by, figures, "amount_micros")
        names = names_for(tx, query.org_ids[0], by, [values for values, _ in groups])
        total = total_of(sums for _, sums in groups)
        on_plans = sums_on_plans(tx, query, by, {}, groups, total) if asked.plans else []
    named = [(place, name) for place, name in enumerate(by) if name in KINDS]
    columns: dict[str, type] = dict.fromkeys((*by, *(f"{name}_name" for _, name in named)), str)
    rows = (
        (
            *values,
            *(names.get(name, {}).get(values[place]) for place, name in named),
            *(getattr(sums, source) for source in figures.values()),
            *(each.amount_micros for each in on_plans[number : number + 1]),
        )
        for number, (values, sums) in enumerate(groups)
    )
    columns |= dict.fromkeys([*figures, *["subscription_micros"] * bool(on_plans)], int)
    return _finished(Sheet(columns, rows), keep=by)


def _cost_for(scope: Scope) -> dict[str, type]:
    return {"cost_micros": int} if scope.sees_cost else {}


def _paged(
    db: Database, fetch: Callable[[Transaction, Paging], tuple[Sequence[Any], str | None]]
) -> Iterator[Any]:
    cursor = None
    while True:
        with db.read() as tx:
            items, cursor = fetch(tx, Paging(PAGE_SIZE_MAX, cursor))
        yield from items
        if cursor is None:
            return


def _value_of(item: Any, dimension: str) -> object:
    tag = dimension.removeprefix(TAG_PREFIX)
    return getattr(item, dimension) if tag == dimension else item.tags.get(tag, "")


def _as_cell(value: object) -> object:
    if not isinstance(value, dict):
        return value
    return _encode_numbers(value).decode() if value else ""


def _pick(items: Iterable[Any], names: Iterable[str]) -> Iterator[list[object]]:
    return ([_as_cell(getattr(item, name)) for name in names] for item in items)


def _finished(sheet: Sheet, keep: Sequence[str] = (), last: Iterable[str] = ()) -> Sheet:
    """Add each column of micros again in the currency's units, and put the newer columns last."""
    money = {n: name for n, name in enumerate(sheet.columns) if name.endswith("_micros")}
    columns = sheet.columns | {name.removesuffix("_micros"): Decimal for name in money.values()}
    last = [name for name in (*_APPENDED, *last) if name in columns and name not in keep]
    order = [name for name in columns if name not in last] + last
    in_order = itemgetter(*map(list(columns).index, order))
    rows: Iterable[Sequence[Any]] = sheet.rows
    whole = ((*r, *(None if r[n] is None else from_micros(r[n]) for n in money)) for r in rows)
    return Sheet({name: columns[name] for name in order}, map(in_order, whole))

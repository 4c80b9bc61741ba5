"""Searches among an org's executions, a page at a time."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, and_, cast, func, select, text, tuple_

from meterbook.core.events.event import ROW_ID_PREFIX
from meterbook.core.execution import Execution
from meterbook.storage.execution_rows import (
    EVENT_TIME,
    EXECUTIONS,
    IS_CURRENT,
    NET_MICROS,
    PROMPT_TOKENS,
    SELECT_EXECUTIONS,
    is_current,
)
from meterbook.storage.hints import HAS_TAGS, NO_AMOUNT, NOTABLE, unindexed, unplanned
from meterbook.storage.labels import Filters, matching
from meterbook.storage.lookup import REQUEST_COLUMNS, RequestRef, load
from meterbook.storage.narrow_filters import few_executions
from meterbook.storage.orgs import is_of
from meterbook.storage.schema import attribute_sets, book_rows, label_sets, orgs
from meterbook.storage.sessions import of_sessions
from meterbook.storage.transaction import Transaction
from meterbook.storage.types import INT

Flaw = Literal["unpriced", "unmeasured", "approximate"]
Order = Literal["time", "amount", "latency"]

_row = book_rows.c
_ENDS = (func.min, func.max)
_OCCURRED = _row.request_ms + _row.occurred_offset_ms
_COUNTS = and_(IS_CURRENT, _row.exclusion == "")


class Position(NamedTuple):
    """Where an execution comes in the order of requests."""

    request_ms: int
    request_no: int = 0
    fact_id: int = 0


class SetAside(NamedTuple):
    exclusion: str
    review: str
    executions: int


def requests_before(
    tx: Transaction,
    org_id: str,
    within: tuple[int, int],
    filters: Filters,
    only: Flaw | None,
    order: Order,
    before: tuple[int, int] | None,
    limit: int,
    among: Collection[int] | None = None,
) -> list[tuple[int, RequestRef]]:
    """The requests that have a matching execution, each with the figure that they descend by.

    `before` is such a figure and a request's number. `among` are the only executions to look at.
    """
    if among is None and not of_sessions(filters):
        end_ms = min(within[1], before[0] + 1) if before and order == "time" else within[1]
        among = few_executions(tx, org_id, filters, (within[0], end_ms))
    few = of_sessions(filters) if among is None else [tx.one_of(_row.fact_id, among)]
    # Where a few executions can be found directly, the index of times must not be used instead.
    org_no, at_ms, number = (unindexed(c) if few else c for c in REQUEST_COLUMNS)
    figure = {
        "time": at_ms,
        "amount": cast(func.sum(NET_MICROS), INT),
        "latency": func.max(_row.latency_ms),
    }[order]
    found = (
        select(figure, at_ms, number)
        .select_from(EXECUTIONS if filters or only else book_rows)
        .where(*few, is_of(org_no, [org_id]), _COUNTS, at_ms >= within[0])
        .where(*matching(filters), *_having(only))
        .group_by(text("2, 3"))
        .order_by(text(f"{2 if order == 'time' else 1} DESC, 3 DESC"))
        .limit(limit)
    )
    if order == "time":
        found = found.where(tuple_(at_ms, number) < min(before or (within[1], 0), (within[1], 0)))
    else:
        found = found.where(at_ms < within[1])
        if before:
            found = found.having(tuple_(figure, func.min(_row.request_no)) < before)
    return [(row[0], RequestRef(org_id, *row[1:])) for row in tx.rows(found)]


def priced_in(
    tx: Transaction,
    org_id: str,
    after: Position,
    end_ms: int,
    ways: Sequence[str],
    filters: Filters,
    limit: int,
) -> list[Position]:
    """The executions whose `priced_by` is one of `ways`, oldest first, that count or may yet."""
    wanted = (*matching(filters), unplanned(attribute_sets.c.priced_by.in_(ways)))
    return _positions(tx, org_id, after, end_ms, wanted, limit)


def imported_in(
    tx: Transaction, org_id: str, start_ms: int, end_ms: int, sizes: Collection[int] = ()
) -> list[int]:
    """The `fact_id` of each execution that an import brought, and that stands.

    With `sizes`, only those that have one of these numbers of tokens in all.
    """
    wanted = [unplanned(attribute_sets.c.import_id != "")]
    wanted += [unplanned(tx.one_of(PROMPT_TOKENS + _row.output_tokens, sizes))] if sizes else []
    return [each.fact_id for each in _positions(tx, org_id, Position(start_ms), end_ms, wanted)]


def _positions(
    tx: Transaction,
    org_id: str,
    after: Position,
    end_ms: int,
    wanted: Sequence[ColumnElement[bool]],
    limit: int | None = None,
) -> list[Position]:
    """One that has never counted is in no request, so it goes by its own time."""
    found: list[Position] = []
    aside = and_(NOTABLE, _row.exclusion.in_(["held", "dismissed", "duplicate"]))
    for standing, at_ms in ((_COUNTS, _row.request_ms), (aside, _OCCURRED)):
        order = (at_ms, _row.request_no, _row.fact_id)
        own = select(*order).select_from(EXECUTIONS).where(is_of(_row.org_no, [org_id]), standing)
        own = own.where(at_ms < end_ms, tuple_(*order) > tuple(after), *wanted)
        found += (Position(*row) for row in tx.rows(own.order_by(*order).limit(limit)))
    return sorted(found)[:limit]


def ids_matching(
    tx: Transaction, org_id: str, filters: Filters, from_ms: int, after_id: int, limit: int
) -> Sequence[int]:
    """The `fact_id` of each matching execution from some `event_time` on, in the order stored."""
    return tx.values(
        select(_row.fact_id)
        .select_from(EXECUTIONS)
        .where(is_of(unindexed(_row.org_no), [org_id]), _row.fact_id > after_id)
        .where(IS_CURRENT, *matching(filters), from_ms <= EVENT_TIME)
        .order_by(_row.fact_id)
        .limit(limit)
    )


def open_reviews(
    tx: Transaction, org_id: str, filters: Filters, after_id: int, limit: int
) -> list[Execution]:
    found = (
        SELECT_EXECUTIONS.where(NOTABLE, is_of(_row.org_no, [org_id]), _row.review == "open")
        .where(_row.exclusion.in_(["", "held"]), _row.fact_id > after_id, *matching(filters))
        .order_by(_row.fact_id)
        .limit(limit)
    )
    return load(tx, found)


def count_set_aside(tx: Transaction, org_id: str | None) -> list[SetAside]:
    """Counts the executions that are in no total, or that have been under review."""
    groups = (_row.exclusion, _row.review)
    of_org = [is_of(_row.org_no, [org_id])] if org_id else []
    counted = select(*groups, func.count()).where(NOTABLE, *of_org).group_by(*groups)
    return [SetAside(*row) for row in tx.rows(counted)]


def span_of_requests(tx: Transaction, org_ids: Collection[str]) -> tuple[int, int]:
    """The times of the first and the last, or zeros."""
    of_org = (_row.org_no == orgs.c.org_no, _row.request_ms > 0, IS_CURRENT)
    ends = [select(end(_row.request_ms)).where(*of_org).scalar_subquery() for end in _ENDS]
    spans = tx.rows(select(*ends).select_from(orgs).where(orgs.c.org_id.in_(org_ids)))
    times = [ms for span in spans for ms in span if ms is not None]
    return min(times, default=0), max(times, default=0)


def orgs_with_calls(tx: Transaction, org_ids: Collection[str]) -> Sequence[str]:
    has_calls = select(_row.fact_id).where(_row.org_no == orgs.c.org_no, IS_CURRENT).exists()
    found = select(orgs.c.org_id).where(tx.one_of(orgs.c.org_id, org_ids), has_calls)
    return tx.values(found.order_by(orgs.c.org_id))


def has_subscriptions(tx: Transaction, org_ids: Collection[str]) -> bool:
    wanted = (tx.one_of(label_sets.c.org_id, org_ids), label_sets.c.plan == "subscription")
    return tx.row(select(label_sets.c.label_no).where(*wanted).limit(1)) is not None


def uses_of_key(tx: Transaction, org_id: str, key: str) -> list[tuple[int, int, str]]:
    """For each set of labels with the key: its first and last times, and its account."""
    labels = label_sets.c
    of_labels = (_row.label_no == labels.label_no, IS_CURRENT)
    ends = (select(end(_row.request_ms)).where(*of_labels).scalar_subquery() for end in _ENDS)
    spans = select(*ends, labels.account).where(labels.org_id == org_id, labels.key == key)
    return [tuple(row) for row in tx.rows(spans) if row[0] is not None]


def has_rows_after(tx: Transaction, event_seq: int, org_ids: Collection[str]) -> bool:
    later = (_row.event_seq > event_seq, is_of(unindexed(_row.org_no), list(org_ids)))
    return tx.row(select(_row.event_seq).where(*later).limit(1)) is not None


def fact_ids_of_account(tx: Transaction, org_id: str, account_id: str) -> list[int]:
    """Of every execution that is or was billed to the account, or to none while it named that."""
    labels, attributes = label_sets.c, attribute_sets.c
    names_it = select(attributes.attribute_no).where(attributes.reported_account == account_id)
    of_labels = select(_row.fact_id).join_from(
        label_sets, book_rows, _row.label_no == unindexed(labels.label_no)
    )
    of_labels = of_labels.where(labels.org_id == org_id)
    found = set(tx.values(of_labels.where(labels.account == account_id)))
    unbilled = (labels.account == "", unindexed(_row.attribute_no).in_(names_it))
    return sorted(found.union(tx.values(of_labels.where(*unbilled))) - {0})


def sets_used_by(tx: Transaction, fact_ids: Collection[int]) -> tuple[list[int], list[int]]:
    """The `label_no` of each of these executions' rows, and the `tag_no` of each."""
    rows = tx.rows(select(_row.label_no, _row.tag_no).where(tx.one_of(_row.fact_id, fact_ids)))
    return [row[0] for row in rows], [row[1] for row in rows if row[1]]


def only_used_by(tx: Transaction, name: str, counts: Mapping[int, int]) -> set[int]:
    """Those values of `label_no` or `tag_no` that no more rows have than have been counted."""
    wanted: list[Any] = [tx.one_of(_row[name], counts), *([HAS_TAGS] * (name == "tag_no"))]
    counted = select(_row[name], func.count()).where(*wanted).group_by(_row[name])
    return {number for number, count in tx.rows(counted) if count <= counts[number]}


def _having(flaw: Flaw | None) -> list[Any]:
    if flaw is None:
        return []
    if flaw == "approximate":
        return [unplanned(attribute_sets.c.doubt != "")]
    if flaw == "unpriced":
        return [NO_AMOUNT, unplanned(attribute_sets.c.priced_by == "unpriced")]
    # A request is unmeasured only if none of its executions has usage.
    other, its = book_rows.alias(), attribute_sets.alias()
    with_usage = select(other.c.fact_id).where(
        *(other.c[name] == _row[name] for name in ("org_no", "request_ms", "request_no")),
        *(other.c.exclusion == "", its.c.attribute_no == unindexed(other.c.attribute_no)),
        *(is_current(other), its.c.quality != "unmeasured"),
    )
    return [NO_AMOUNT, unplanned(attribute_sets.c.quality == "unmeasured"), ~with_usage.exists()]


def has_released_rows(
    tx: Transaction, org_id: str, within: tuple[int, int], models: Collection[str]
) -> bool:
    """Whether the first release imported a table's rows of these models, in a range of time."""
    found = (
        select(_row.fact_id)
        .select_from(EXECUTIONS)
        .where(is_of(_row.org_no, [org_id]), _row.request_ms.between(within[0], within[1] - 1))
        .where(IS_CURRENT, _row.event_id.like(f"{ROW_ID_PREFIX}%"))
        .where(*matching({"source": [""], "model": list(models)}))
    )
    return tx.row(found.limit(1)) is not None


def failed_without_usage(tx: Transaction) -> Sequence[int]:
    """The `fact_id` of each such execution in the totals, in every org."""
    failed = select(label_sets.c.label_no).where(
        label_sets.c.outcome == "failed", label_sets.c.http_status != ""
    )
    unmeasured = select(attribute_sets.c.attribute_no).where(
        attribute_sets.c.quality == "unmeasured"
    )
    wanted = (
        _row.label_no.in_(failed),
        _row.attribute_no.in_(unmeasured),
        _COUNTS,
    )
    return tx.values(select(_row.fact_id).where(*wanted).order_by(_row.fact_id))

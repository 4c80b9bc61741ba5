"""Searches among an org's executions, a page at a time."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import cast, func, select, text, tuple_

from meterbook.core.execution import Execution
from meterbook.storage.execution_rows import EVENT_TIME, EXECUTIONS, NET_MICROS, SELECT_EXECUTIONS
from meterbook.storage.hints import NO_AMOUNT, NOTABLE, unindexed, unplanned
from meterbook.storage.labels import Filters, matching
from meterbook.storage.lookup import REQUEST_COLUMNS, RequestRef, load
from meterbook.storage.orgs import is_of
from meterbook.storage.rare import few_executions
from meterbook.storage.schema import attribute_sets, facts, label_sets
from meterbook.storage.sessions import of_sessions
from meterbook.storage.transaction import Transaction
from meterbook.storage.types import INT

Flaw = Literal["unpriced", "unmeasured", "approximate"]
Order = Literal["time", "amount", "latency"]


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
    few = of_sessions(filters) if among is None else [tx.one_of(facts.c.fact_id, among)]
    # Where a few executions can be found directly, the index of times must not be used instead.
    org_no, at_ms, number = (unindexed(c) if few else c for c in REQUEST_COLUMNS)
    figure = {
        "time": at_ms,
        "amount": cast(func.sum(NET_MICROS), INT),
        "latency": func.max(facts.c.latency_ms),
    }[order]
    found = (
        select(figure, at_ms, number)
        .select_from(EXECUTIONS if filters or only else facts)
        .where(*few, is_of(org_no, [org_id]), facts.c.exclusion == "", at_ms >= within[0])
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
            found = found.having(tuple_(figure, func.min(facts.c.request_no)) < before)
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
    """The executions in the totals whose `priced_by` is one of `ways`, oldest first."""
    order = [facts.c[name] for name in Position._fields]
    found = (
        select(*order)
        .select_from(EXECUTIONS)
        .where(is_of(facts.c.org_no, [org_id]), facts.c.request_ms < end_ms)
        .where(tuple_(*order) > tuple(after), facts.c.exclusion == "", *matching(filters))
        .where(unplanned(attribute_sets.c.priced_by.in_(ways)))
        .order_by(*order)
        .limit(limit)
    )
    return [Position(*row) for row in tx.rows(found)]


def ids_matching(
    tx: Transaction, org_id: str, filters: Filters, from_ms: int, after_id: int, limit: int
) -> Sequence[int]:
    """The `fact_id` of each matching execution from some `event_time` on, in the order stored."""
    return tx.values(
        select(facts.c.fact_id)
        .select_from(EXECUTIONS)
        .where(is_of(unindexed(facts.c.org_no), [org_id]), facts.c.fact_id > after_id)
        .where(*matching(filters), from_ms <= EVENT_TIME)
        .order_by(facts.c.fact_id)
        .limit(limit)
    )


def open_reviews(
    tx: Transaction, org_id: str, filters: Filters, after_id: int, limit: int
) -> list[Execution]:
    found = (
        SELECT_EXECUTIONS.where(NOTABLE, is_of(facts.c.org_no, [org_id]), facts.c.review == "open")
        .where(facts.c.exclusion.in_(["", "held"]), facts.c.fact_id > after_id, *matching(filters))
        .order_by(facts.c.fact_id)
        .limit(limit)
    )
    return load(tx, found)


def count_set_aside(tx: Transaction, org_id: str | None) -> list[SetAside]:
    """Counts the executions that are in no total, or that have been under review."""
    groups = (facts.c.exclusion, facts.c.review)
    of_org = [is_of(facts.c.org_no, [org_id])] if org_id else []
    counted = select(*groups, func.count()).where(NOTABLE, *of_org).group_by(*groups)
    return [SetAside(*row) for row in tx.rows(counted)]


def _having(flaw: Flaw | None) -> list[Any]:
    if flaw is None:
        return []
    if flaw == "approximate":
        return [unplanned(attribute_sets.c.doubt != "")]
    if flaw == "unpriced":
        return [NO_AMOUNT, unplanned(attribute_sets.c.priced_by == "unpriced")]
    # A request is unmeasured only if none of its executions has usage.
    other, its = facts.alias(), attribute_sets.alias()
    with_usage = select(other.c.fact_id).where(
        *(other.c[name] == facts.c[name] for name in ("org_no", "request_ms", "request_no")),
        *(other.c.exclusion == "", its.c.attribute_no == unindexed(other.c.attribute_no)),
        its.c.quality != "unmeasured",
    )
    return [NO_AMOUNT, unplanned(attribute_sets.c.quality == "unmeasured"), ~with_usage.exists()]


def has_released_rows(
    tx: Transaction, org_id: str, within: tuple[int, int], models: Collection[str]
) -> bool:
    """Whether the first release imported a table's rows of these models, in a range of time."""
    found = (
        select(facts.c.fact_id)
        .select_from(EXECUTIONS)
        .where(
            is_of(facts.c.org_no, [org_id]), facts.c.request_ms.between(within[0], within[1] - 1)
        )
        .where(facts.c.event_id.like("row-%"), *matching({"source": [""], "model": list(models)}))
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
        facts.c.label_no.in_(failed),
        facts.c.attribute_no.in_(unmeasured),
        facts.c.exclusion == "",
    )
    return tx.values(select(facts.c.fact_id).where(*wanted).order_by(facts.c.fact_id))

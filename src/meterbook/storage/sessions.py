"""Finds a session's executions by an index, and the names of the tags in use."""

from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Text, func, select

from meterbook.core.execution import Execution
from meterbook.core.tags import SESSION, tags_in
from meterbook.storage.execution_rows import (
    EXECUTIONS,
    IS_CURRENT,
    PROMPT_TOKENS,
    SELECT_EXECUTIONS,
)
from meterbook.storage.hints import HAS_TAGS, unindexed, unplanned
from meterbook.storage.labels import EVERY_VALUE, AllBut, Filters, matching, on_labels
from meterbook.storage.log.scan import Range
from meterbook.storage.lookup import load
from meterbook.storage.orgs import is_of
from meterbook.storage.schema import book_rows, label_sets, tag_sets
from meterbook.storage.transaction import Transaction

_LATEST_MAX = 5_000
_row, _sets, _labels = book_rows.c, tag_sets.alias(), label_sets.alias()


def of_sessions(filters: Filters) -> list[ColumnElement[bool]]:
    """Conditions that start from the index of sessions. None if the filters name no session."""
    sessions = on_labels(filters).get(SESSION, EVERY_VALUE)
    if isinstance(sessions, AllBut) or "" in sessions:
        return []
    numbers = select(_sets.c.tag_no).where(_sets.c.session.in_(sessions))
    return [HAS_TAGS, _row.tag_no.in_(numbers)]  # type: ignore[list-item]


def narrowed(tx: Transaction, filters: Filters, within: Range) -> list[Range]:
    """The part of a range in which the filters' sessions have any request."""
    if not (conditions := of_sessions(filters)):
        return [within]
    ends = (end(unindexed(_row.request_ms)) for end in (func.min, func.max))
    first_ms, last_ms = tx.row(select(*ends).where(*conditions, unindexed(_row.request_ms) != 0))
    start_ms, end_ms = max(within[0], first_ms or 0), min(within[1], (last_ms or -1) + 1)
    return [(start_ms, end_ms)] if start_ms < end_ms else []


def session_executions(
    tx: Transaction, org_id: str, filters: Filters, within: Range, limit: int
) -> list[Execution]:
    """The first that are in the totals. The filters must name a session."""
    wanted = SELECT_EXECUTIONS.where(*_in_totals(org_id, filters, within))
    return load(
        tx, wanted.order_by(unindexed(_row.request_ms), unindexed(_row.fact_id)).limit(limit)
    )


def session_spans(
    tx: Transaction, org_id: str, filters: Filters, within: Range
) -> Sequence[tuple[int, int, int]]:
    """For each session that the filters name: its first execution, and its first and last times."""
    at_ms = unindexed(_row.request_ms)
    spans = select(func.min(unindexed(_row.fact_id)), func.min(at_ms), func.max(at_ms)).select_from(
        EXECUTIONS
    )
    return tx.rows(spans.where(*_in_totals(org_id, filters, within)).group_by(tag_sets.c.session))


def with_prompt_sizes(
    tx: Transaction,
    sizes: Collection[int],
    sessions: Collection[str],
    clients: Collection[str],
    times_ms: Collection[int],
) -> list[Execution]:
    """Executions with so many tokens of input and cache, in the totals or not.

    They are those of the sessions, and those of the clients from the first to the last time.
    """
    sized, found = SELECT_EXECUTIONS.where(unplanned(tx.one_of(PROMPT_TOKENS, sizes))), []
    if sessions:
        numbers = select(_sets.c.tag_no).where(tx.one_of(_sets.c.session, sessions))
        found += load(tx, sized.where(HAS_TAGS, _row.tag_no.in_(numbers)))
    if clients:
        numbers = select(_labels.c.label_no).where(tx.one_of(_labels.c.client, clients))
        in_range = _row.request_ms.between(min(times_ms), max(times_ms))
        found += load(tx, sized.where(_row.label_no.in_(numbers), in_range))
    return list({e.fact_id: e for e in found}.values())


def of_traces(tx: Transaction, org_id: str, traces: Collection[str], at: Range) -> list[Execution]:
    """The calls that were booked from these traces' spans, and began from one time to the other."""
    of_trace = tx.one_of(
        func.substr(_row.event_id, 1, 37, type_=Text), {f"otel-{each}" for each in traces}
    )
    in_range = is_of(_row.org_no, [org_id]), _row.request_ms.between(*at)
    found = load(tx, SELECT_EXECUTIONS.where(*in_range, unplanned(of_trace)))
    return [e for e in found if e.exclusion != "non_generation"]


def sources_of_clients(tx: Transaction, clients: Collection[str]) -> set[tuple[str, str]]:
    pairs = select(_labels.c.client, _labels.c.source).where(tx.one_of(_labels.c.client, clients))
    return set(map(tuple, tx.rows(pairs.distinct())))


def tag_names(tx: Transaction, org_id: str, filters: Filters, within: Range) -> list[str]:
    """Those on the latest executions in the range that have any."""
    in_range = _row.request_ms.between(within[0], within[1] - 1)
    tagged = select(_row.fact_id).where(HAS_TAGS).order_by(_row.tag_no.desc()).limit(_LATEST_MAX)
    newest = (
        select(_row.fact_id)
        .where(is_of(_row.org_no, [org_id]), in_range)
        .order_by(_row.request_ms.desc())
        .limit(_LATEST_MAX)
    )
    texts = select(tag_sets.c.tags).select_from(EXECUTIONS).distinct()
    texts = texts.where(is_of(unindexed(_row.org_no), [org_id]), *matching(filters))
    texts = texts.where(unplanned(in_range), IS_CURRENT, _row.exclusion == "")
    found = (
        text
        for ids in (tagged, newest)
        for text in tx.values(texts.where(_row.fact_id.in_(ids.correlate(None))))
    )
    return sorted({name for text in found for name in tags_in(text)})


def _in_totals(org_id: str, filters: Filters, within: Range) -> list[ColumnElement[bool]]:
    return [
        *of_sessions(filters),
        is_of(unindexed(_row.org_no), [org_id]),
        unplanned(_row.request_ms.between(within[0], within[1] - 1)),
        IS_CURRENT,
        _row.exclusion == "",
        *matching(filters),
    ]

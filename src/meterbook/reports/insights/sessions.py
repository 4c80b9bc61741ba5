"""The costliest sessions, and the calls of one."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from meterbook.books.owners.directory import DisplayNames, names_for
from meterbook.core.errors import BadInput
from meterbook.core.execution import Execution
from meterbook.core.measures import Sums
from meterbook.core.scope import Scope
from meterbook.core.tags import AGENT_TAG, SESSION, tags_in
from meterbook.core.times import LAST_MS, MINUTE_MS, to_datetime
from meterbook.reports.stats.analysis import largest, sums_on_plans
from meterbook.reports.stats.figures import Figure, Measures, measures_of, shown
from meterbook.reports.stats.query import AnswerMeta, RangeSelection, make_query, meta_of
from meterbook.storage import lookup
from meterbook.storage.database import Database
from meterbook.storage.labels import AllBut, both, on_labels
from meterbook.storage.sessions import of_sessions, session_executions, session_spans

SESSIONS_MAX, CALLS_MAX = 50, 5_000
# Providers cache no less, and keep it for about this long unless they are asked for longer.
_CACHED_TOKENS_MIN, _CACHE_MS = 1_024, 5 * MINUTE_MS

Loss = Literal["idle", "changed"]


class SessionRow(Measures, kw_only=True):
    """The owner, client and project are those of its first call in the range."""

    session: str
    account: str
    client: str
    project: str
    first_at: datetime
    last_at: datetime


class Sessions(Struct):
    rows: list[SessionRow]
    names: DisplayNames
    meta: AnswerMeta


class SessionCall(Struct):
    """`cache_lost` is set if it read under half of what its agent had cached with that model.

    That was `idle` after a pause of five minutes. Otherwise the prompt's beginning had `changed`.
    """

    at: datetime
    request_id: str
    agent: str
    model: str
    amount_micros: int
    is_known: bool
    event_id: str | UnsetType = UNSET
    prompt_tokens: Figure = UNSET
    cache_read_tokens: Figure = UNSET
    output_tokens: Figure = UNSET
    cache_lost: Loss | UnsetType = UNSET
    cost_micros: Figure = UNSET


class SessionCalls(Struct):
    """In order of time. `is_cut` is true if there are more than these first 5,000."""

    calls: list[SessionCall]
    is_cut: bool
    meta: AnswerMeta


def costliest_sessions(
    db: Database, scope: Scope, selection: RangeSelection, now_ms: int
) -> Sessions:
    figures = shown(scope, "occurred")
    with db.read() as tx:
        query, some = make_query(tx, scope, selection, now_ms), AllBut(frozenset([""]))
        query = replace(
            query,
            filters={
                **query.filters,
                SESSION: both(on_labels(query.filters).get(SESSION, some), some),
            },
        )
        ranked, lag, _ = largest(tx, query, [SESSION], figures, "amount_micros", SESSIONS_MAX)
        sums = {session: each for (session,), each in ranked[:SESSIONS_MAX]}
        org_id, listed = query.org_ids[0], {**query.filters, SESSION: list(sums)}
        of_listed = replace(query, filters=listed)
        on_plans = sums_on_plans(tx, of_listed, [SESSION], {}, ranked[:SESSIONS_MAX], Sums())
        spans = {
            n: times
            for n, *times in session_spans(tx, org_id, listed, (query.start_ms, query.end_ms))
        }
        firsts = {e.session: e for e in lookup.by_id(tx, spans)}
        names = names_for(
            tx, org_id, ["account"], [(e.dimensions.account,) for e in firsts.values()]
        )
    rows = [
        SessionRow(
            *measures_of(figures)(each),
            session=session,
            account=e.dimensions.account,
            client=e.dimensions.client,
            project=e.dimensions.project,
            first_at=to_datetime(spans[e.fact_id][0]),
            last_at=to_datetime(spans[e.fact_id][1]),
        )
        for session, each in sums.items()
        if (e := firsts.get(session))
    ]
    apart = dict(zip(sums, on_plans, strict=False))
    for row in rows:
        row.subscription_micros = apart[row.session].amount_micros
    return Sessions(rows, names, meta_of(query, lag))


def session_calls(
    db: Database, scope: Scope, selection: RangeSelection, now_ms: int
) -> SessionCalls:
    """With no range, the whole session."""
    with db.read() as tx:
        query = make_query(tx, scope, selection, now_ms)
        if len(selection.filters.get(SESSION, ())) != 1 or not of_sessions(query.filters):
            raise BadInput("session: must be given, once")
        within = (
            (query.start_ms, query.end_ms) if selection.start or selection.end else (0, LAST_MS)
        )
        found = session_executions(tx, query.org_ids[0], query.filters, within, CALLS_MAX + 1)
    return SessionCalls(
        list(_calls(scope, found[:CALLS_MAX])), len(found) > CALLS_MAX, meta_of(query, 0)
    )


def _calls(scope: Scope, executions: Sequence[Execution]) -> Iterator[SessionCall]:
    last: dict[tuple[str, str], Execution] = {}
    for e in executions:
        agent, model, usage = tags_in(e.tags).get(AGENT_TAG, ""), e.dimensions.model, e.usage
        is_known = e.priced_by != "unpriced" and usage.quality != "unmeasured"
        call = SessionCall(
            to_datetime(e.request_ms), e.request_id, agent, model, e.net_micros, is_known
        )
        if scope.role != "user":
            call.event_id, call.cost_micros = e.event_id, e.cost_micros
        if scope.sees_tokens and usage.quality != "unmeasured":
            call.output_tokens = usage.output_tokens
        if scope.sees_tokens and usage.prompt_tokens:
            call.prompt_tokens = usage.prompt_tokens
            call.cache_read_tokens = usage.cache_read_tokens
            call.cache_lost = _loss(last.get((agent, model)), e) or UNSET
            last[agent, model] = e
        yield call


def _loss(before: Execution | None, call: Execution) -> Loss | None:
    """A prompt that has shrunk was compacted or begun anew, and has lost nothing."""
    if before is None or call.usage.prompt_tokens < before.usage.prompt_tokens:
        return None
    cached = before.usage.cache_read_tokens + before.usage.cache_write_tokens
    if cached < _CACHED_TOKENS_MIN or 2 * call.usage.cache_read_tokens >= cached:
        return None
    return "idle" if call.request_ms - before.request_ms > _CACHE_MS else "changed"

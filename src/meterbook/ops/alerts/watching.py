"""Finds all that is worth an alert, other than a budget's threshold."""

from collections.abc import Iterator

from msgspec.structs import replace

from meterbook.books.quotas.snapshots import latest_quotas
from meterbook.core.budgets.budget import period_at
from meterbook.core.measures import MONEY_MEASURES, Folded
from meterbook.core.money import MICROS_PER_UNIT
from meterbook.core.paging import PAGE_SIZE_MAX, Paging
from meterbook.core.scope import SERVICE
from meterbook.core.times import DAY_MS, HOUR_MS, MINUTE_MS, to_ms
from meterbook.ingest.collector.completeness import list_sources
from meterbook.ops.alerts.history import Finding, stored_alerts
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from meterbook.reports.stats.figures import total_of
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import Query, RangeSelection, make_query
from meterbook.storage.database import Database
from meterbook.storage.event_queue import count_unprojected
from meterbook.storage.transaction import Row, Transaction

# An hour is a spike if it costs this many times the busiest hour of the two weeks before.
_SPIKE_TIMES = 3
_SPIKE_MICROS_MIN = 10 * MICROS_PER_UNIT
_FAILING_CALLS_MIN = 20
_QUOTA_PERCENT = 90
_UNPRICED_NAMED_MAX = 3


def findings_for(db: Database, org_id: str, now_ms: int) -> list[Finding]:
    with db.read() as tx:
        query = make_query(tx, SERVICE, RangeSelection(org_id=org_id), now_ms)
        found = [
            each
            for look in (_spike, _unpriced, _senders, _dead_letters, _failing, _digest)
            for each in look(tx, query)
        ]
    return [*found, *_quotas(db, org_id, now_ms)]


def _sums(tx: Transaction, query: Query, within: tuple[int, int], *by: str) -> dict[Row, Folded]:
    table = aggregate(
        tx, replace(query, start_ms=within[0], end_ms=within[1]), MONEY_OVERVIEW, None, by
    )
    return {key[1:]: sums for key, sums in table.sums.items()}


def _of_money(query: Query) -> Query:
    return replace(query, filters={"plan": ["api"]})


def _last(query: Query, span_ms: int) -> tuple[int, int]:
    return query.now_ms - span_ms, query.now_ms + 1


def _today(query: Query) -> int:
    return query.calendar.floor("day", query.now_ms)


def _spike(tx: Transaction, query: Query) -> Iterator[Finding]:
    hour, query = _last(query, HOUR_MS), _of_money(query)
    if (spent := total_of(_sums(tx, query, hour).values()).amount_micros) < _SPIKE_MICROS_MIN:
        return
    end_ms = query.calendar.floor("hour", hour[0])
    before = replace(query, start_ms=end_ms - 14 * DAY_MS, end_ms=end_ms)
    hours = aggregate(tx, before, MONEY_OVERVIEW, "hour", only=MONEY_MEASURES).sums
    usual = max((sums.amount_micros for sums in hours.values()), default=0)
    # Books of under three days have no usual level yet.
    if hours and min(hours)[0] < end_ms - 3 * DAY_MS and spent > _SPIKE_TIMES * usual:
        (key, model), _ = max(
            _sums(tx, query, hour, "key", "model").items(), key=lambda row: row[1].amount_micros
        )
        data = {"spent_micros": spent, "usual_micros": usual, "key": key, "model": model}
        yield Finding("spend.spike", (_today(query), key), data)


def _unpriced(tx: Transaction, query: Query) -> Iterator[Finding]:
    """Callers can make up models. So one must have been served, and few are named in a day."""
    today = _today(query)
    used = _sums(tx, query, (today - DAY_MS, query.now_ms + 1), "model")
    served = [key for key, s in used.items() if s.unpriced > 0 and (s.success or s.total_tokens)]
    stored = stored_alerts(tx, query.org_ids[0], "model.unpriced", served)
    room = max(0, _UNPRICED_NAMED_MAX - sum(each.created_ms >= today for each in stored.values()))
    new = sorted(set(served) - stored.keys(), key=lambda key: (-used[key].unpriced, key))
    for (model,) in new[:room]:
        yield Finding("model.unpriced", (model,), {"model": model})
    if rest := new[room:]:
        yield Finding("model.unpriced", (today,), {"model": rest[0][0], "models": len(rest)})


def _senders(tx: Transaction, query: Query) -> Iterator[Finding]:
    """A proxy that was killed begins a new stream, so only a machine's newest can fall silent."""
    machines = set()
    for source in list_sources(tx, query.org_ids[0], query.now_ms):
        name, seen_ms = source.source_id, to_ms(source.last_seen_at) if source.last_seen_at else 0
        machine = name.rpartition("-")[0] if name.startswith("proxy@") else name
        is_live = (source.max_seen_seq or source.link) and machine not in machines
        machines.add(machine)
        if query.now_ms - seen_ms > 2 * DAY_MS:
            continue
        if source.status == "silent" and is_live:
            yield Finding("sender.silent", (name, seen_ms), {"source_id": name})
        if source.gap_count:
            yield Finding(
                "sender.gap",
                (name, source.missing[-1][0]),
                {"source_id": name, "missing": source.gap_count},
            )


def _dead_letters(tx: Transaction, query: Query) -> Iterator[Finding]:
    if count := count_unprojected(tx, query.org_ids[0])["dead_letter"]:
        yield Finding("events.dead_letters", (_today(query),), {"count": count})


def _failing(tx: Transaction, query: Query) -> Iterator[Finding]:
    sums = _sums(tx, query, _last(query, 15 * MINUTE_MS), "upstream", "outcome")
    # A refused call never reached the upstream, and many of them would hide its failures.
    sums = {key: each for key, each in sums.items() if key[1] != "rejected"}
    for (upstream, outcome), failed in sums.items():
        executions = sum(each.executions for key, each in sums.items() if key[0] == upstream)
        if (
            upstream
            and outcome == "failed"
            and executions >= _FAILING_CALLS_MIN
            and 2 * failed.executions > executions
        ):
            data = {"upstream": upstream, "failed": failed.executions, "executions": executions}
            yield Finding("upstream.failing", (_today(query), upstream), data)


def _digest(tx: Transaction, query: Query) -> Iterator[Finding]:
    """It goes out on Monday, from 8 in the morning."""
    monday_ms = period_at("week", query.calendar, query.now_ms)[0]
    if not 8 * HOUR_MS <= query.now_ms - monday_ms < 2 * DAY_MS:
        return
    week = period_at("week", query.calendar, monday_ms - 1)
    if models := _sums(tx, query, week, "model"):
        total, before = total_of(models.values()), period_at("week", query.calendar, week[0] - 1)
        spent, earlier = (
            total_of(_sums(tx, _of_money(query), each).values()).amount_micros
            for each in (week, before)
        )
        data = {
            "week": str(query.calendar.local(week[0]).date()),
            "spent_micros": spent,
            "requests": total.requests,
            "previous_micros": earlier,
            "model": max(models, key=lambda key: models[key].amount_micros)[0],
            "unpriced": total.unpriced,
        }
        if on_plans := total.amount_micros - spent:
            data["subscription_micros"] = on_plans
        yield Finding("digest.weekly", (data["week"],), data)


def _quotas(db: Database, org_id: str, now_ms: int) -> Iterator[Finding]:
    for snapshot in latest_quotas(db, SERVICE, org_id, Paging(PAGE_SIZE_MAX)).items:
        for window in snapshot.windows if now_ms - to_ms(snapshot.observed_at) < HOUR_MS else ():
            used = int(window.used_percent or 0)
            if window.limit and window.remaining is not None:
                used = max(used, 100 * (window.limit - window.remaining) // window.limit)
            if used >= _QUOTA_PERCENT and not (
                window.resets_at and to_ms(window.resets_at) < now_ms
            ):
                data = {"upstream": snapshot.upstream, "window": window.name, "used_percent": used}
                yield Finding(
                    "upstream.quota", (now_ms // DAY_MS, snapshot.upstream, window.name), data
                )

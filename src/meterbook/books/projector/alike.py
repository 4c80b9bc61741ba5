"""Finds the witnesses of a coding tool's call, where one of two has no response id.

They have the same counts, and the same session or else the same moment. Whichever lacks the id
gets it from the other, and from then on they are witnesses like any others.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from meterbook.core.digests import digest64
from meterbook.core.events.event import GATEWAYS, UsageEvent, source_of, times_of
from meterbook.core.events.usage import Usage, usage_of
from meterbook.core.execution import Execution
from meterbook.core.tags import AGENT_TAG, tags_in
from meterbook.core.times import HOUR_MS
from meterbook.storage.sessions import sources_of_clients, with_prompt_sizes
from meterbook.storage.transaction import Transaction

_TELEMETRY = "otel-logs"
# The logs that can lack the id. Kilo's have the source `opencode`.
_LOGS = frozenset(("codex", "gemini-cli", "opencode", "amp"))
# The others have it, and are matched only with a source that has none.
MATCHED = _LOGS | {"claude-code", "qwen-code"}
_WITHOUT_IDS = (_TELEMETRY, "cliproxyapi")
_CLIENTS = MATCHED | {"kilo"}
_MADE_UP = "alike-"
# Among calls with equal counts, each is compared with so many of those that follow it in time.
_NEIGHBOURS = 16
# With no session to go by, a log's time must be this close to the time that the call was under way.
_SLACK_MS = 10_000


@dataclass(slots=True, eq=False)
class _Sighting:
    source: str
    client: str
    session: str
    # A subagent of Codex reports under this, in place of the session that it works for.
    agent: str
    models: set[str | None]
    at_ms: int
    began_ms: int
    ended_ms: int
    request_id: str
    response_id: str
    usage: Usage
    of: UsageEvent | Execution


def link_alike(
    tx: Transaction, events: Sequence[UsageEvent], earlier: Sequence[Execution]
) -> list[tuple[Execution, str]]:
    """Give events their response ids, and return the stored executions that are to get one."""
    if not (events := [e for e in events if e.client in _CLIENTS]):
        return []
    seen = {(e.client or "", source_of(e)) for e in events}
    seen |= sources_of_clients(tx, {client for client, _ in seen})
    logged = {client for client, source in seen if source in _LOGS}
    told = {client for client, source in seen if source in MATCHED or source == _TELEMETRY}
    clients = {c for c, s in seen if s in _WITHOUT_IDS or (c in logged and s not in _LOGS)} & told
    linked = []
    for alike in _groups(tx, [e for e in events if e.client in clients], earlier):
        for sighting in _linked(alike):
            if isinstance(sighting.of, Execution):
                linked.append((sighting.of, sighting.response_id))
            else:
                sighting.of.response_id = sighting.response_id
    return linked


def _groups(
    tx: Transaction, events: Sequence[UsageEvent], earlier: Sequence[Execution]
) -> list[list[_Sighting]]:
    """Each has the calls with one size of prompt, each at its latest revision."""
    stored = {(e.org_id, e.event_id): e for e in earlier}
    latest = {
        name: e
        for e in sorted(events, key=lambda e: e.revision or 0)
        if (name := (e.org_id, e.event_id)) not in stored
        or (e.revision or 0) > stored[name].revision
    }
    groups: dict[tuple[str, int], list[_Sighting]] = {}
    for name, event in latest.items():
        if (usage := usage_of(event)).prompt_tokens and not usage.summed_calls:
            known = stored[name].response_id if name in stored else ""
            agent, (at_ms, began_ms) = (event.tags or {}).get(AGENT_TAG, ""), times_of(event)
            who = source_of(event), event.client or "", event.session_id or "", agent
            models = {event.model, event.requested_model}
            when = at_ms, began_ms, max(at_ms, began_ms + int(event.latency_ms or 0))
            ids = event.request_id or "", known or event.response_id or ""
            seen = _Sighting(*who, models, *when, *ids, usage, event)
            groups.setdefault((name[0], usage.prompt_tokens), []).append(seen)
    new = [each for group in groups.values() for each in group]
    sessions = {name for each in new for name in (each.session, each.agent)} - {""}
    times = [ms for each in new for ms in (each.began_ms - HOUR_MS, each.ended_ms + _SLACK_MS)]
    clients, sizes = {each.client for each in new}, {size for _, size in groups}
    for e in with_prompt_sizes(tx, sizes, sessions, clients, times):
        if e.set_aside in ("", "duplicate") and (e.org_id, e.event_id) not in latest:
            agent = tags_in(e.tags).get(AGENT_TAG, "")
            who = e.dimensions.source, e.dimensions.client, e.session, agent
            models = {e.dimensions.model, e.dimensions.alias}
            when = e.event_time, e.occurred_ms, max(e.event_time, e.occurred_ms + e.latency_ms)
            seen = _Sighting(*who, models, *when, e.request_id, e.response_id, e.usage, e)
            groups.get((e.org_id, e.usage.prompt_tokens), []).append(seen)
    return [group for group in groups.values() if len(group) > 1]


def _linked(alike: list[_Sighting]) -> Iterator[_Sighting]:
    """Those that get an id. A witness that has one goes first, and then the closest in time."""
    alike.sort(key=lambda each: (each.at_ms, each.of.event_id))
    of_session: dict[str, list[_Sighting]] = {}
    for each in alike:
        of_session.setdefault(each.session, []).append(each)
    pairs = [
        (told, other)
        for line in (*of_session.values(), alike)
        for place, a in enumerate(line, 1)
        for b in line[place : place + _NEIGHBOURS]
        if a.source != b.source and _lacking(a, b)
        for told, other in ((a, b), (b, a))
        if _is_one_call(told, other)
    ]
    pairs.sort(key=lambda p: (not any(e.response_id for e in p), abs(p[0].at_ms - p[1].at_ms)))
    taken = {(each.source, each.response_id) for each in alike}
    shared = {id_ for id_, count in Counter(id_ for _, id_ in taken).items() if id_ and count > 1}
    for told, other in pairs:
        lacking = _lacking(told, other)
        if any(e.response_id in shared for e in lacking):
            continue
        made_up = f"{_MADE_UP}{digest64(told.of.event_id) % 2**64:016x}"
        response_id = next((e.response_id for e in (told, other) if e not in lacking), made_up)
        if taken.isdisjoint(claimed := {(each.source, response_id) for each in lacking}):
            taken |= claimed
            shared.add(response_id)
            for each in lacking:
                each.response_id = response_id
                yield each


def _lacking(*two: _Sighting) -> list[_Sighting]:
    """A stored id cannot change. So one that was made up takes the place of a new event's own."""
    own = [each for each in two if not each.response_id.startswith(_MADE_UP)]
    if len(own) == 1 and isinstance(own[0].of, UsageEvent) and all(e.response_id for e in two):
        return own
    return [each for each in two if not each.response_id]


def _is_one_call(told: _Sighting, other: _Sighting) -> bool:
    is_log = told.source in MATCHED and told.client == other.client and other.source != _TELEMETRY
    if not (other.source and (is_log or told.source == _TELEMETRY)):
        return False
    if not told.session or told.session not in (other.session, other.agent):
        # Gemini CLI tells the provider no session, and another gateway may name its own.
        return (
            (not other.session or other.source in GATEWAYS[1:])
            and told.client == other.client
            and told.usage[:4] == other.usage[:4]
            and bool(told.models & other.models - {None, ""})
            and other.began_ms - _SLACK_MS <= told.at_ms <= other.ended_ms + _SLACK_MS
        )
    if abs(told.at_ms - other.at_ms) > HOUR_MS:
        return False
    # Claude Code puts the provider's request id in both, and its log can miss the last count.
    if other.source == "claude-code" and told.request_id:
        return told.request_id == other.request_id
    return told.usage.output_tokens == other.usage.output_tokens

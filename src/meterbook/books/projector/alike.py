"""Finds the other witnesses of a call in a coding tool's telemetry, which has no response id.

They have its session and its counts. Whichever of two lacks the id gets it from the other, and
from then on they are witnesses like any others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from meterbook.core.digests import digest64
from meterbook.core.events.event import UsageEvent, source_of, times_of
from meterbook.core.events.usage import Usage, usage_of
from meterbook.core.execution import Execution
from meterbook.core.times import HOUR_MS
from meterbook.storage.sessions import has_source, with_prompt_sizes
from meterbook.storage.transaction import Transaction

_TELEMETRY = "otel-logs"
_CLIENTS = frozenset(("claude-code", "codex", "gemini-cli"))
# Among calls with equal counts, each is compared with so many of those that follow it in time.
_NEIGHBOURS = 16


@dataclass(slots=True)
class _Sighting:
    source: str
    at_ms: int
    request_id: str
    response_id: str
    usage: Usage
    of: UsageEvent | Execution


def link_alike(
    tx: Transaction, events: Sequence[UsageEvent], earlier: Sequence[Execution]
) -> list[tuple[Execution, str]]:
    """Give events their response ids, and return the stored executions that are to get one."""
    events = [e for e in events if e.client in _CLIENTS and e.session_id]
    if not events or not (
        any(e.source == _TELEMETRY for e in events) or has_source(tx, _TELEMETRY)
    ):
        return []
    linked = []
    for alike in _groups(tx, events, earlier):
        for sighting in _linked(alike):
            if isinstance(sighting.of, Execution):
                linked.append((sighting.of, sighting.response_id))
            else:
                sighting.of.response_id = sighting.response_id
    return linked


def _groups(
    tx: Transaction, events: Sequence[UsageEvent], earlier: Sequence[Execution]
) -> list[list[_Sighting]]:
    """Each has the calls of one session with one size of prompt, each at its latest revision."""
    stored = {(e.org_id, e.event_id): e for e in earlier}
    latest = {
        name: e
        for e in sorted(events, key=lambda e: e.revision or 0)
        if (name := (e.org_id, e.event_id)) not in stored
        or (e.revision or 0) > stored[name].revision
    }
    groups: dict[tuple[str, str, int], list[_Sighting]] = {}
    for name, event in latest.items():
        if (usage := usage_of(event)).prompt_tokens and not usage.summed_calls:
            known = stored[name].response_id if name in stored else ""
            ids = event.request_id or "", known or event.response_id or ""
            group = groups.setdefault((name[0], event.session_id or "", usage.prompt_tokens), [])
            group.append(_Sighting(source_of(event), times_of(event)[0], *ids, usage, event))
    for e in with_prompt_sizes(tx, {key[1] for key in groups}, {key[2] for key in groups}):
        if e.set_aside in ("", "duplicate") and (e.org_id, e.event_id) not in latest:
            seen = _Sighting(
                e.dimensions.source, e.event_time, e.request_id, e.response_id, e.usage, e
            )
            groups.get((e.org_id, e.session, e.usage.prompt_tokens), []).append(seen)
    return [group for group in groups.values() if len(group) > 1]


def _linked(alike: list[_Sighting]) -> Iterator[_Sighting]:
    """Those that get an id. A witness that has one goes first, and then the closest in time."""
    alike.sort(key=lambda each: (each.at_ms, each.of.event_id))
    pairs = [
        (a, b) if a.source == _TELEMETRY else (b, a)
        for place, a in enumerate(alike, 1)
        for b in alike[place : place + _NEIGHBOURS]
        if (a.source == _TELEMETRY) != (b.source == _TELEMETRY) and b.at_ms - a.at_ms <= HOUR_MS
    ]
    pairs.sort(key=lambda pair: (not pair[1].response_id, abs(pair[0].at_ms - pair[1].at_ms)))
    taken = {(each.source, each.response_id) for each in alike}
    for told, other in pairs:
        if (told.response_id and other.response_id) or not _is_one_call(told, other):
            continue
        made_up = f"alike-{digest64(told.of.event_id) % 2**64:016x}"
        response_id = told.response_id or other.response_id or made_up
        lacking = [each for each in (told, other) if not each.response_id]
        if taken.isdisjoint(claimed := {(each.source, response_id) for each in lacking}):
            taken |= claimed
            for each in lacking:
                each.response_id = response_id
                yield each


def _is_one_call(told: _Sighting, other: _Sighting) -> bool:
    """Claude Code puts the provider's request id in both, and its log can miss the last count."""
    if other.source == "claude-code" and told.request_id:
        return told.request_id == other.request_id
    return bool(other.source) and told.usage.output_tokens == other.usage.output_tokens

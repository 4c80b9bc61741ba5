"""Finds the executions that share a response's id."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

import numpy as np
from msgspec import Struct

from meterbook.core.execution import Execution
from meterbook.core.times import LAST_MS
from meterbook.storage import id_runs, lookup
from meterbook.storage.id_runs import MIXED, hour_of, response_key
from meterbook.storage.log.cells import Array
from meterbook.storage.log.scan import Range
from meterbook.storage.transaction import Transaction

# An org, and a response's id.
Response = tuple[str, str]

_ALWAYS = (0, LAST_MS)


class Reply(Struct, gc=False):
    """What is known of a witness before it is decided."""

    org_id: str
    response_id: str
    source: str
    event_ms: int


def with_rivals(tx: Transaction, replies: Sequence[Reply], reach_ms: int) -> set[Response]:
    """Those that another source has reported near their time, and maybe some more."""
    if not replies:
        return set()
    times, sources = [reply.event_ms for reply in replies], {reply.source for reply in replies}
    runs = id_runs.runs_of_responses(tx, (min(times) - reach_ms, max(times) + reach_ms))
    # Most books have one source, and then there is nothing to look for.
    if not (runs := [run for run in runs if sources != {run.source} or run.source == MIXED]):
        return set()
    spans = [
        _span((r.org_id, r.response_id), (r.event_ms - reach_ms, r.event_ms + reach_ms))
        for r in replies
    ]
    return {
        (reply.org_id, reply.response_id)
        for run in runs
        for reply in compress(replies, id_runs.holds_any(tx, run, spans).tolist())
        if reply.source != run.source or run.source == MIXED
    }


def by_response(
    tx: Transaction, times: Mapping[Response, Range], keep: bool = True
) -> list[Execution]:
    """For each response, the first and the last `event_time` that are wanted."""
    if not times:
        return []
    within = min(first for first, _ in times.values()), max(last for _, last in times.values())
    spans = [_span(response, own) for response, own in times.items()]
    return [
        e
        for e in lookup.by_id(tx, id_runs.with_response_keys(tx, spans, within, keep))
        if (own := times.get((e.org_id, e.response_id))) and own[0] <= e.event_time <= own[1]
    ]


def of_response_id(tx: Transaction, org_id: str, response_id: str) -> list[Execution]:
    return by_response(tx, {(org_id, response_id): _ALWAYS}, keep=False)


def shared_responses(tx: Transaction) -> Iterator[list[Execution]]:
    """In pages, all the executions of each response that several sources may have reported."""
    sources = {run.source for run in id_runs.runs_of_responses(tx, _ALWAYS)}
    if len(sources) < 2 and MIXED not in sources:
        return
    last_hour, of_source = hour_of(LAST_MS), dict[str, list[Array]]()
    for source, keys, _ in id_runs.read_runs(tx):
        if source != id_runs.REQUESTS and keys is not None:
            of_source.setdefault(source, []).append(keys & ~last_hour)
    mixed = of_source.pop(MIXED, [])
    apart = [np.unique(np.concatenate(parts)) for parts in of_source.values()]
    keys = np.sort(np.concatenate([np.empty(0, np.int64), *mixed, *apart]))
    shared = np.unique(keys[1:][keys[1:] == keys[:-1]]).tolist()
    for first in range(0, len(shared), 1_000):
        spans = [(key, key + last_hour) for key in shared[first : first + 1_000]]
        yield lookup.by_id(tx, id_runs.with_response_keys(tx, spans, _ALWAYS, keep=True))


def _span(response: Response, times: Range) -> Range:
    first = response_key(*response)
    return first + hour_of(times[0]), first + hour_of(times[1])

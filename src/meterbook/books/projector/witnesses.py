"""Of the executions that share a response's id, which are one call, and which of those counts.

Pure. The answer depends only on the executions, and never on the order in which they came.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from heapq import heapify, heappop, heappush
from itertools import groupby, pairwise

from meterbook.books.projector.decide import exclusion_of, take_decision
from meterbook.core.events.event import SOURCES
from meterbook.core.execution import Execution, value_of
from meterbook.core.tags import SESSION, TAG_PREFIX, TAGS_MAX, as_text, tags_in
from meterbook.core.times import HOUR_MS

# All the passes of one reply from one source, the latest first.
Witness = list[Execution]

_NO_CALLS = ("canary", "non_generation")


def judged(executions: Collection[Execution]) -> Iterator[Execution]:
    """A copy of each execution, set aside if another witness counts in its place."""
    reported = list(map(_as_reported, executions))
    yield from (execution for execution in reported if not _takes_part(execution))
    for call in calls_among(reported):
        winner = min(call, key=_rank)
        # The nearest comes first, and so lends first.
        losers = [execution for witness in call if witness is not winner for execution in witness]
        for execution in losers:
            execution.set_aside = execution.exclusion = "duplicate"
        for execution in winner:
            _borrow(execution, losers)
        if losers:
            inherit(winner, losers)
        yield from (*winner, *losers)


def calls_among(executions: Iterable[Execution]) -> list[list[Witness]]:
    """Source by source, from the nearest. A call has the time of its nearest witness."""
    witnesses, calls = _witnesses(list(filter(_takes_part, executions))), list[list[Witness]]()
    for _, of_source in groupby(sorted(witnesses, key=_distance), _distance):
        own = list(of_source)
        pairs = _closest_pairs([call[0] for call in calls], own) if calls else {}
        for place, witness in enumerate(own):
            if place in pairs:
                calls[pairs[place]].append(witness)
            else:
                calls.append([witness])
    return calls


def inherit(heirs: Sequence[Execution], givers: Sequence[Execution]) -> None:
    """Refunds move to the passes that count, and those with no decision take the givers'."""
    left_micros = 0
    for giver in givers:
        left_micros, giver.refunded_micros = left_micros + giver.refunded_micros, 0
    left_micros += sum(max(0, heir.refunded_micros - heir.settled_micros) for heir in heirs)
    for heir in heirs:
        heir.refunded_micros = min(heir.refunded_micros, heir.settled_micros)
        taken_micros = min(left_micros, heir.settled_micros - heir.refunded_micros)
        heir.refunded_micros += taken_micros
        left_micros -= taken_micros
    heirs[0].refunded_micros += left_micros
    if decided := next((giver for giver in givers if giver.is_decided), None):
        for heir in (heir for heir in heirs if not heir.is_decided):
            take_decision(heir, decided.review, decided.dimensions.account)


def _takes_part(execution: Execution) -> bool:
    return execution.set_aside != "undone" and execution.exclusion not in _NO_CALLS


def _as_reported(stored: Execution) -> Execution:
    execution = copy(stored)
    if execution.set_aside == "duplicate":
        execution.set_aside = ""
        execution.exclusion = exclusion_of(execution, stored.exclusion == "non_generation")
    for name in filter(None, stored.borrowed.split(",")):
        _set(execution, name, "")
    execution.borrowed = ""
    return execution


def _witnesses(executions: Sequence[Execution]) -> list[Witness]:
    found: list[Witness] = []
    last: dict[tuple[str, ...], Witness] = {}
    for e in sorted(executions, key=lambda e: (e.event_time, e.event_id), reverse=True):
        request = (e.dimensions.source, e.reported_account, e.dimensions.key, e.request_id)
        same = last.get(request) if e.request_id else None
        if same and same[0].event_time - e.event_time <= HOUR_MS:
            same.append(e)
        else:
            last[request] = [e]
            found.append(last[request])
    return found


def _closest_pairs(known: Sequence[Witness], new: Sequence[Witness]) -> dict[int, int]:
    """For places in `new`, a place in `known`. The closest two are paired first, and so on.

    In order of time, the closest two that are left are always neighbours.
    """
    line = sorted(
        (witness[0].event_time, side, witness[0].event_id, place)
        for side, witnesses in enumerate((known, new))
        for place, witness in enumerate(witnesses)
    )
    before, after = list(range(-1, len(line) - 1)), list(range(1, len(line) + 1))
    gaps = [(b[0] - a[0], n, n + 1) for n, (a, b) in enumerate(pairwise(line))]
    heapify(gaps)
    pairs, taken = {}, set[int]()
    while gaps and gaps[0][0] <= HOUR_MS:
        _, a, b = heappop(gaps)
        if line[a][1] == line[b][1] or not taken.isdisjoint((a, b)):
            continue
        taken.update((a, b))
        places = {line[n][1]: line[n][3] for n in (a, b)}
        pairs[places[1]] = places[0]
        left, right = before[a], after[b]
        if left >= 0 and right < len(line):
            heappush(gaps, (line[right][0] - line[left][0], left, right))
        if left >= 0:
            after[left] = right
        if right < len(line):
            before[right] = left
    return pairs


def _rank(witness: Witness) -> tuple[object, ...]:
    qualities = {e.usage.quality for e in witness if e.dimensions.outcome != "rejected"}
    is_final = bool(qualities - {"unmeasured"}) and "partial" not in qualities
    has_amount = any(e.has_price for e in witness)
    lacks_a_price = any(e.priced_by == "unpriced" for e in witness)
    return not has_amount, not is_final, lacks_a_price, _distance(witness)


def _distance(witness: Witness) -> tuple[int, str]:
    source = witness[0].dimensions.source
    return SOURCES.index(source if source in SOURCES else "api"), source


def _borrow(winner: Execution, losers: Sequence[Execution]) -> None:
    borrowed = []
    for loser in losers:
        for name in ("project", SESSION, *(TAG_PREFIX + tag for tag in tags_in(loser.tags))):
            has_room = not name.startswith(TAG_PREFIX) or len(tags_in(winner.tags)) < TAGS_MAX
            if (value := value_of(loser, name)) and has_room and not value_of(winner, name):
                _set(winner, name, value)
                borrowed.append(name)
    winner.borrowed = ",".join(borrowed)


def _set(execution: Execution, name: str, value: str) -> None:
    if name == "project":
        execution.dimensions = execution.dimensions._replace(project=value)
    elif name == SESSION:
        execution.session = value
    else:
        execution.tags = as_text({**tags_in(execution.tags), name.removeprefix(TAG_PREFIX): value})

"""Books changes so that each call counts once, however many sources have reported it."""

from collections.abc import Collection, Iterable

from meterbook.books.ledger.booking import Arriving, load_change_set
from meterbook.books.projector.witnesses import judged
from meterbook.core.execution import Execution
from meterbook.core.prices.rates import RateCard
from meterbook.core.times import HOUR_MS
from meterbook.storage.log.head import Head
from meterbook.storage.responses import Reply, Response, by_response, with_rivals
from meterbook.storage.row import Cause
from meterbook.storage.transaction import Transaction

# Where a vendor reuses an id, a change is followed this far in time. The witnesses of one more
# hour are loaded, since they can belong to the calls at the edge.
_REACH_MS = 3 * HOUR_MS
_LOADED_MS = _REACH_MS + HOUR_MS
# Past this many executions with one id, they are judged once, after all the changes.
_JUDGED_AT_ONCE_MAX = 64


class Calls:
    """A change set, with the other witnesses of every execution that it will change."""

    def __init__(
        self,
        tx: Transaction,
        head: Head,
        changing: Collection[Execution],
        arriving: Collection[Arriving],
        replies: Iterable[Reply],
        cards: dict[int, RateCard],
    ) -> None:
        """`replies` are those of the executions to come. `finish` must follow the last change."""
        stored = (
            Reply(e.org_id, e.response_id, e.dimensions.source, e.event_time) for e in changing
        )
        self._times = _contested(tx, [each for each in (*stored, *replies) if each.response_id])
        wanted = {r: (a - _LOADED_MS, b + _LOADED_MS) for r, (a, b) in self._times.items()}
        self._latest = {e.fact_id: e for e in (*by_response(tx, wanted), *changing)}
        self._duplicates = {n for n, e in self._latest.items() if e.set_aside == "duplicate"}
        self._members: dict[Response, set[int]] = {each: set() for each in self._times}
        for e in self._latest.values():
            self._members.get((e.org_id, e.response_id), set()).add(e.fact_id)
        self.change_set = load_change_set(tx, head, self._latest.values(), arriving, cards)

    def latest(self, fact_id: int) -> Execution:
        return self._latest[fact_id]

    def loaded_ids(self) -> set[str]:
        """The ids of every event, request and response through which a change can spread."""
        ids = {each for e in self._latest.values() for each in (e.event_id, e.request_id)}
        return ids | self.change_set.request_ids() | {response for _, response in self._times}

    def was_set_aside(self, fact_id: int) -> bool:
        """Whether another witness counted in its place before these changes."""
        return fact_id in self._duplicates

    def change(self, old: Execution | None, new: Execution, cause: Cause, reason: str = "") -> None:
        members = self._members.get(response := (new.org_id, new.response_id))
        self._latest[new.fact_id], others = new, []
        if members is not None:
            members.add(new.fact_id)
            if len(members) <= _JUDGED_AT_ONCE_MAX:
                others = self._judged(response)
                new = next((each for each in others if each.fact_id == new.fact_id), new)
        self._latest[new.fact_id] = new
        self.change_set.change(old, new, cause, reason=reason)
        self._book(each for each in others if each is not new)

    def finish(self) -> None:
        for response, members in self._members.items():
            if len(members) > _JUDGED_AT_ONCE_MAX:
                self._book(self._judged(response))

    def _judged(self, response: Response) -> list[Execution]:
        """Those of a response's executions that must change."""
        first_ms, last_ms = self._times[response]
        return [
            new
            for new in judged([self._latest[fact_id] for fact_id in self._members[response]])
            if new != self._latest[new.fact_id]
            and first_ms - _REACH_MS <= new.event_time <= last_ms + _REACH_MS
        ]

    def _book(self, changed: Iterable[Execution]) -> None:
        for new in changed:
            self.change_set.change(self._latest[new.fact_id], new, "witness")
            self._latest[new.fact_id] = new


def _contested(tx: Transaction, replies: list[Reply]) -> dict[Response, tuple[int, int]]:
    """The responses that several sources report, each with the first and last of these times."""
    contested = with_rivals(tx, replies, _LOADED_MS)
    if len({reply.source for reply in replies}) > 1:
        sources: dict[Response, str] = {}
        for reply in replies:
            response = reply.org_id, reply.response_id
            if sources.setdefault(response, reply.source) != reply.source:
                contested.add(response)
    times: dict[Response, tuple[int, int]] = {}
    for reply in replies if contested else ():
        if (response := (reply.org_id, reply.response_id)) in contested:
            first_ms, last_ms = times.get(response, (reply.event_ms, reply.event_ms))
            times[response] = min(first_ms, reply.event_ms), max(last_ms, reply.event_ms)
    return times

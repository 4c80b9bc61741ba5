"""Books changes so that each call counts once, however many sources have reported it."""

from collections.abc import Collection, Iterable

from msgspec import Struct

from meterbook.books.ledger.booking import Arriving, load_change_set
from meterbook.books.ledger.change_set import Cause
from meterbook.books.projector.witnesses import judged
from meterbook.core.execution import Execution
from meterbook.core.prices.rates import RateCard
from meterbook.core.times import HOUR_MS
from meterbook.storage.execution_rows import response_key
from meterbook.storage.log.head import Head
from meterbook.storage.responses import by_response, with_rivals
from meterbook.storage.transaction import Transaction

# Where a vendor reuses an id, a change is followed this far in time. The witnesses of one more
# hour are loaded, since they can belong to the calls at the edge.
_REACH_MS = 3 * HOUR_MS
_LOADED_MS = _REACH_MS + HOUR_MS
# Past this many executions with one id, they are judged once, after all the changes.
_JUDGED_AT_ONCE_MAX = 64


class Reply(Struct, gc=False):
    """What is known of a witness before it is decided."""

    org_id: str
    response_id: str
    source: str
    event_ms: int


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
        wanted = {
            response_key(*r): (a - _LOADED_MS, b + _LOADED_MS) for r, (a, b) in self._times.items()
        }
        self._latest = {e.fact_id: e for e in (*by_response(tx, wanted), *changing)}
        self._duplicates = {n for n, e in self._latest.items() if e.set_aside == "duplicate"}
        self._members: dict[tuple[str, str], set[int]] = {each: set() for each in self._times}
        for e in self._latest.values():
            self._members.get((e.org_id, e.response_id), set()).add(e.fact_id)
        self.change_set = load_change_set(tx, head, self._latest.values(), arriving, cards)

    def latest(self, fact_id: int) -> Execution:
        return self._latest[fact_id]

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

    def _judged(self, response: tuple[str, str]) -> list[Execution]:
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


def _contested(tx: Transaction, replies: list[Reply]) -> dict[tuple[str, str], tuple[int, int]]:
    """The responses that several sources report, each with the first and last of these times."""
    keys = [response_key(each.org_id, each.response_id, each.source) for each in replies]
    at_times = zip(keys, [each.event_ms for each in replies], strict=True)
    stored, sources = with_rivals(tx, at_times, _LOADED_MS), dict[tuple[str, str], str]()
    contested = {
        response
        for reply, key in zip(replies, keys, strict=True)
        if sources.setdefault(response := (reply.org_id, reply.response_id), reply.source)
        != reply.source
        or key in stored
    }
    times: dict[tuple[str, str], tuple[int, int]] = {}
    for reply in replies if contested else ():
        if (response := (reply.org_id, reply.response_id)) in contested:
            first_ms, last_ms = times.get(response, (reply.event_ms, reply.event_ms))
            times[response] = min(first_ms, reply.event_ms), max(last_ms, reply.event_ms)
    return times

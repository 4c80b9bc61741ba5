"""Books changes so that each call counts once, however many sources have reported it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy

from meterbook.books.ledger.booking import Arriving, load_change_set
from meterbook.books.prices.price_book import PriceBook
from meterbook.books.projector.amounts import follow_owner
from meterbook.books.projector.decide import exclusion_of
from meterbook.books.projector.witnesses import calls_among, inherit, judged
from meterbook.core.execution import Execution
from meterbook.core.times import HOUR_MS
from meterbook.storage import lookup
from meterbook.storage.bequests import Heir, load_bequests, store_bequests
from meterbook.storage.event_keys import EventName, digest_of_name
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
        names: Iterable[EventName],
        prices: PriceBook,
    ) -> None:
        """`replies` and `names` are of the events to come. `finish` must follow the last change."""
        replies, self._prices = [*_replies_of(changing), *replies], prices
        self._times = _contested(tx, replies)
        self._latest = {e.fact_id: e for e in (*_witnesses_of(tx, self._times), *changing)}
        # The undone executions that have something to hand on, under each way to know an heir.
        self._givers: dict[Heir | Response, list[int]] = {}
        self._bequests: dict[int, Heir | None] = {}
        self._heirs_ids: set[str] = set()
        if stored := load_bequests(tx):
            ids: dict[Heir | Response, str] = {digest_of_name(name): name[1] for name in names}
            ids |= {(reply.org_id, reply.response_id): reply.response_id for reply in replies}
            for e in lookup.by_id(tx, stored):
                if found := ids.keys() & {stored[e.fact_id], (e.org_id, e.response_id)}:
                    self._await_heir(self._latest.setdefault(e.fact_id, e), stored[e.fact_id])
                    self._heirs_ids.update(ids[way] for way in found)
        self._members: dict[Response, set[int]] = {each: set() for each in self._times}
        for e in self._latest.values():
            self._members.get((e.org_id, e.response_id), set()).add(e.fact_id)
        self.change_set = load_change_set(tx, head, self._latest.values(), arriving, prices.cards)
        self.before = dict(self._latest)

    def latest(self, fact_id: int) -> Execution:
        return self._latest[fact_id]

    def loaded_ids(self) -> set[str]:
        """The ids of every event, request and response through which a change can spread."""
        ids = {each for e in self._latest.values() for each in (e.event_id, e.request_id)}
        ids |= self._heirs_ids
        return ids | self.change_set.request_ids() | {response for _, response in self._times}

    def change(self, old: Execution | None, new: Execution, cause: Cause, reason: str = "") -> None:
        members = self._members.get(response := (new.org_id, new.response_id))
        if old:
            follow_owner(old, new, self._prices)
        self._latest[new.fact_id], others = new, []
        if members is not None:
            members.add(new.fact_id)
            if len(members) <= _JUDGED_AT_ONCE_MAX:
                others = self._judged(response)
                new = next((each for each in others if each.fact_id == new.fact_id), new)
        self._latest[new.fact_id] = new
        self.change_set.change(old, new, cause, reason=reason)
        self._book(others := [each for each in others if each is not new])
        if self._givers:
            if members and new.set_aside == "undone":  # its heir may have been counting all along
                others = [self._latest[fact_id] for fact_id in members]
            self._hand_on([new, *sorted(others, key=lambda e: (e.event_time, e.event_id))])

    def undo(self, old: Execution, heir_id: str, reason: str) -> None:
        """Its refund and its decision go to another witness, or to the event with that id."""
        new = copy(old)
        new.set_aside = "undone"
        new.exclusion = exclusion_of(new, is_free_call=False)
        if new.refunded_micros or new.is_decided:
            heir = self._bequests[new.fact_id] = digest_of_name((new.org_id, heir_id))
            self._await_heir(new, heir)
        self.change(old, new, "undo", reason)

    def finish(self) -> None:
        for response, members in self._members.items():
            if len(members) > _JUDGED_AT_ONCE_MAX:
                self._book(changed := self._judged(response))
                self._hand_on(changed)

    def store(self, tx: Transaction, head: Head | None = None) -> None:
        self._prices.store_cards(tx)
        self.change_set.rows.store(tx, head)
        store_bequests(tx, self._bequests)

    def _judged(self, response: Response) -> list[Execution]:
        """Those of a response's executions that must change."""
        first_ms, last_ms = self._times[response]
        changed = [
            new
            for new in judged([self._latest[fact_id] for fact_id in self._members[response]])
            if new != self._latest[new.fact_id]
            and first_ms - _REACH_MS <= new.event_time <= last_ms + _REACH_MS
        ]
        for new in changed:
            follow_owner(self._latest[new.fact_id], new, self._prices)
        return changed

    def _book(self, changed: Iterable[Execution]) -> None:
        for new in changed:
            self.change_set.change(self._latest[new.fact_id], new, "witness")
            self._latest[new.fact_id] = new

    def _await_heir(self, giver: Execution, heir: Heir) -> None:
        self._givers.setdefault(heir, []).append(giver.fact_id)
        if giver.response_id:
            self._givers.setdefault((giver.org_id, giver.response_id), []).append(giver.fact_id)

    def _hand_on(self, changed: Sequence[Execution]) -> None:
        for e in (self._latest[each.fact_id] for each in changed):
            givers = list(self._givers.get(digest_of_name((e.org_id, e.event_id)), ()))
            for fact_id in self._givers.get((e.org_id, e.response_id), ()):
                other = self._latest[fact_id]
                is_near = abs(other.event_time - e.event_time) <= HOUR_MS and not e.set_aside
                givers += [fact_id] * (is_near and other.dimensions.source != e.dimensions.source)
            for fact_id in givers if e.set_aside != "undone" else ():
                if self._bequests.get(fact_id, True):
                    self._bequests[fact_id] = None
                    heir, giver = copy(self._latest[e.fact_id]), copy(self._latest[fact_id])
                    inherit([heir], [giver])
                    self._book([giver])
                    self.change(self._latest[e.fact_id], heir, "witness")


def whole_calls(tx: Transaction, executions: Sequence[Execution]) -> list[list[Execution]]:
    """The call of each, once: the execution alone, or all its witnesses', the winner first."""
    shared: dict[Response, list[Execution]] = {}
    for e in _witnesses_of(tx, _contested(tx, list(_replies_of(executions)))):
        shared.setdefault((e.org_id, e.response_id), []).append(e)
    call_of: dict[int, list[Execution]] = {}
    for call in (call for own in shared.values() for call in calls_among(own) if len(call) > 1):
        members = sorted((e for witness in call for e in witness), key=lambda e: e.set_aside)
        call_of |= {e.fact_id: members for e in members}
    calls = (call_of.get(e.fact_id, [e]) for e in executions)
    return list({call[0].fact_id: call for call in calls}.values())


def _replies_of(executions: Iterable[Execution]) -> Iterator[Reply]:
    for e in executions:
        if e.response_id:
            yield Reply(e.org_id, e.response_id, e.dimensions.source, e.event_time)


def _witnesses_of(tx: Transaction, times: dict[Response, tuple[int, int]]) -> list[Execution]:
    return by_response(tx, {r: (a - _LOADED_MS, b + _LOADED_MS) for r, (a, b) in times.items()})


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

"""The changes of one transaction, decided in memory before any is written. Pure.

Every change to an execution goes through `ChangeSet.change`, which finds its request, books the
difference in its net spend, and logs the difference in its contribution.
"""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct, structs

from meterbook.books.ledger.delta import Delta, measures_of_first
from meterbook.books.ledger.kinds import split_of
from meterbook.core.execution import Execution, labels_of
from meterbook.core.prices.rates import RateCard
from meterbook.core.times import HOUR_MS
from meterbook.storage.appending import NOW, NewRows
from meterbook.storage.id_runs import REQUESTS, request_key
from meterbook.storage.ledger import Entry
from meterbook.storage.log.head import Head
from meterbook.storage.lookup import RequestRef, request_of
from meterbook.storage.row import Cause, Kind

EXECUTIONS_PER_REQUEST_MAX = 100

_NO_KINDS = (0, 0, 0, 0, 0)


class RequestName(Struct, frozen=True, gc=False):
    """Executions that agree on all of these can be one request. Its digest is stored."""

    org_id: str
    reported_account: str
    key: str
    request_id: str

    @property
    def digest(self) -> int:
        return request_key(self.org_id, self.request_id, self.reported_account, self.key)


class _Posting(Struct, gc=False):
    kind: Kind
    account_id: str
    spend_micros: int
    cost_micros: int


def request_name(execution: Execution) -> RequestName:
    e = execution
    return RequestName(e.org_id, e.reported_account, e.dimensions.key, e.request_id)


class ChangeSet:
    def __init__(
        self,
        head: Head,
        requests: dict[RequestRef, list[Execution]],
        digests: dict[RequestName, int],
        last_opened: dict[RequestName, RequestRef],
        entries_by_fact: dict[int, list[Entry]],
        cards: Mapping[int, RateCard],
    ) -> None:
        """Takes all that is stored of the executions to be changed, and of their requests."""
        self.head, self.rows = head, NewRows(head)
        self._requests = requests
        self.digests = digests
        self._last_opened = last_opened
        self._entries_by_fact = entries_by_fact
        self._cards = cards
        # The latest state of each execution that it has changed, and all its entries.
        self.changed: dict[int, Execution] = {}
        self.entries: list[Entry] = []

    def change(
        self,
        old: Execution | None,
        new: Execution,
        cause: Cause,
        given_id: str = "",
        reason: str = "",
    ) -> None:
        self.changed[new.fact_id], rows = new, self.rows
        rows.begin(cause)
        is_outside = new.exclusion and not new.request_no
        if new.response_id and not (old and old.response_id):
            source = new.dimensions.source
            rows.ids.add_response(new.org_id, source, new.response_id, new.fact_id, new.event_time)
        if (is_outside or new.usage.summed_calls) and new.request_id and old is None:
            findable = request_key(new.org_id, new.request_id)
            rows.ids.add(REQUESTS, findable, new.fact_id, new.occurred_ms)
        if is_outside:
            rows.add_state(new, is_new=old is None)
            return
        members = self._requests[request_of(new)] if new.request_no else self._join_request(new)
        is_sample = gives_sample(new)
        new.sampled |= is_sample
        split = split_of(new, self._cards)
        is_plain = not (new.usage.summed_calls or new.refunded_micros or (split and split.units))
        if old is None and is_plain and not members:
            members.append(new)
            entry_no = 0
            if new.settled_micros or new.markup_micros:
                charge = self._entry(new, _postings(None, new, cause)[0])
                self._entries_by_fact[new.fact_id], entry_no = [charge], charge.entry_no
            kinds = (*split.tokens, split.saved_micros) if split else _NO_KINDS
            rows.add_first(new, measures_of_first(new, is_sample), kinds, entry_no)
            return

        rows.add_state(new, is_new=old is None)
        delta = Delta()
        entries = self._entries_by_fact.setdefault(new.fact_id, [])
        # If the labels stay the same, the old entries would only cancel out. There can be thousands
        # of them, so they are skipped.
        unmoved = len(entries) if old and labels_of(old) == labels_of(new) else 0
        if members:
            delta.add_request(members, -1)
            members[:] = [member for member in members if member.fact_id != new.fact_id]
        if old:
            delta.add_execution(old, split_of(old, self._cards), entries[unmoved:], -1)
        members.append(new)
        for posting in _postings(old, new, cause):
            if posting.spend_micros or posting.cost_micros:
                entries.append(self._book(new, posting, given_id, reason))
        delta.add_request(members, 1)
        delta.add_execution(new, split, entries[unmoved:], 1)
        if is_sample:
            delta.add_sample(new)
        self._log(new, delta)

    def request_ids(self) -> set[str]:
        """Of the stored requests that it has loaded."""
        return {e.request_id for members in self._requests.values() for e in members}

    def log_moves(self, execution: Execution, moves: Delta, cause: Cause) -> None:
        """Log sums that move between the lines of a request, while its executions stay the same."""
        self.rows.begin(cause)
        self._log(execution, moves)

    def rebook(self, execution: Execution, after_ms: int, moves: Delta, reason: str) -> None:
        """Move what was booked for an execution after some time to now, by pairs of corrections."""
        amounts, costs = Counter[tuple[int, str]](), Counter[tuple[int, str]]()
        for entry in self._entries_by_fact[execution.fact_id]:
            if entry.booked_ms > after_ms:
                amounts[entry.booked_ms, entry.account_id] += entry.spend_delta_micros
                costs[entry.booked_ms, entry.account_id] += entry.cost_micros
        self.rows.begin("set_back")
        for (booked_ms, account_id), micros in amounts.items():
            cost_micros = costs[booked_ms, account_id]
            for at_ms, sign in ((booked_ms, -1), (NOW, 1)) if micros or cost_micros else ():
                posting = _Posting("correction", account_id, sign * micros, sign * cost_micros)
                moves.add_entries(execution, [self._book(execution, posting, "", reason, at_ms)], 1)
        self._log(execution, moves)

    def _log(self, execution: Execution, delta: Delta) -> None:
        for (booked_ms, labels), sums in delta.lines.items():
            self.rows.add_line(execution, booked_ms, labels, structs.astuple(sums))

    def _join_request(self, execution: Execution) -> list[Execution]:
        """Return the executions that were there before it."""
        name = request_name(execution)
        last = self._last_opened.get(name)
        if last and self._has_room(last, execution):
            _, execution.request_ms, execution.request_no = last
            return self._requests[last]
        self.head.request_no += 1
        execution.request_ms, execution.request_no = execution.occurred_ms, self.head.request_no
        opened = request_of(execution)
        if execution.request_id and not execution.usage.summed_calls:
            self.rows.ids.add(REQUESTS, self.digests[name], execution.fact_id, opened.request_ms)
            self._last_opened[name] = opened
        return self._requests.setdefault(opened, [])

    def _has_room(self, request: RequestRef, execution: Execution) -> bool:
        is_near = abs(execution.occurred_ms - request.request_ms) <= HOUR_MS
        members = self._requests[request]
        has_sum = any(e.usage.summed_calls for e in (execution, *members))
        is_undone = all(e.set_aside == "undone" for e in members)
        return is_near and len(members) < EXECUTIONS_PER_REQUEST_MAX and not (has_sum or is_undone)

    def _book(
        self,
        of: Execution,
        posting: _Posting,
        given_id: str = "",
        reason: str = "",
        at_ms: int = NOW,
    ) -> Entry:
        entry = self._entry(of, posting, at_ms=at_ms, given_id=given_id, reason=reason)
        self.rows.add_entry(entry)
        return entry

    def _entry(
        self,
        of: Execution,
        posting: _Posting,
        at_ms: int = NOW,
        given_id: str = "",
        reason: str = "",
    ) -> Entry:
        kind, account_id, micros, cost_micros = structs.astuple(posting)
        number = self.head.entry_no = self.head.entry_no + 1
        booked = (
            of.fact_id,
            micros,
            -micros,
            of.request_ms,
            at_ms,
            given_id,
            reason,
            micros - cost_micros,
        )
        self.entries.append(entry := Entry(number, of.org_id, kind, account_id, *booked))
        return entry


def _postings(old: Execution | None, new: Execution, cause: Cause) -> list[_Posting]:
    """The entries that a change calls for."""
    account_id = new.dimensions.account
    if old is None:
        return [_Posting("charge", account_id, new.net_micros, new.cost_micros)]
    if old.dimensions.account != account_id:
        return [
            _Posting("correction", old.dimensions.account, -old.net_micros, -old.cost_micros),
            _Posting("correction", account_id, new.net_micros, new.cost_micros),
        ]
    micros, cost_micros = new.net_micros - old.net_micros, new.cost_micros - old.cost_micros
    if cause == "refund":
        return [_Posting("refund", account_id, micros, cost_micros)]
    gets_price = cause == "pricing" and old.priced_by == "unpriced"
    is_late = micros > 0 and not old.set_aside and (cause == "revision" or gets_price)
    return [
        _Posting("late_settlement" if is_late else "correction", account_id, micros, cost_micros)
    ]


def gives_sample(execution: Execution) -> bool:
    return (
        not execution.sampled
        and not execution.exclusion
        and not execution.usage.summed_calls
        and execution.generate
        and execution.dimensions.outcome == "success"
        and execution.ttft_ms > 0
        and execution.latency_ms > 0
    )

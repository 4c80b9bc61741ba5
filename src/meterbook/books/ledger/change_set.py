"""The changes of one transaction, decided in memory before any is written. Pure.

Every change to an execution goes through `ChangeSet.change`, which finds its request, books the
difference in its net spend, and logs the difference in its contribution.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, structs

from meterbook.books.ledger.delta import Delta, LineKey, sole_line
from meterbook.books.ledger.kinds import split_of
from meterbook.core.digests import digest64
from meterbook.core.execution import Execution, labels_of
from meterbook.core.measures import Sums
from meterbook.core.prices.rates import RateCard
from meterbook.core.times import HOUR_MS
from meterbook.storage.execution_rows import request_key
from meterbook.storage.ledger import Entry, Kind
from meterbook.storage.log.append import FORMAT_VERSION, NOW, Line
from meterbook.storage.log.head import Head
from meterbook.storage.lookup import RequestRef, request_of

Cause = Literal[
    "new", "revision", "refund", "pricing", "review", "set_back", "upgrade", "witness", "undo"
]

EXECUTIONS_PER_REQUEST_MAX = 100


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
        self.head, self._start = head, structs.replace(head)
        # How far the numbers of its events, entries and requests have still to move.
        self._shift = 0, 0, 0
        self._requests = requests
        self._digests = digests
        self._last_opened = last_opened
        self._entries_by_fact = entries_by_fact
        self._cards = cards
        self.created: dict[int, Execution] = {}
        self.updated: dict[int, Execution] = {}
        self.entries: list[Entry] = []
        self.lines: list[Line] = []

    def change(
        self,
        old: Execution | None,
        new: Execution,
        cause: Cause,
        given_id: str = "",
        reason: str = "",
    ) -> None:
        is_created = old is None or new.fact_id in self.created
        (self.created if is_created else self.updated)[new.fact_id] = new
        is_outside = new.exclusion and not new.request_no
        if (is_outside or new.usage.summed_calls) and new.request_id and not new.request_digest:
            new.request_digest = request_key(new.org_id, new.request_id)  # so that it can be found
        if is_outside:
            return
        members = self._requests[request_of(new)] if new.request_no else self._join_request(new)
        is_sample = _gives_sample(new)
        new.sampled |= is_sample
        split = split_of(new, self._cards)
        is_plain = not (new.usage.summed_calls or new.refunded_micros or (split and split.units))
        if old is None and is_plain and not members:
            members.append(new)
            if micros := new.settled_micros:
                charge = self._book(new, _Posting("charge", new.dimensions.account, micros))
                self._entries_by_fact[new.fact_id] = [charge]
            line = (NOW, labels_of(new)), sole_line(new, split, is_sample)
            self._log(new, cause, [line], is_sample)
            return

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
            if posting.spend_micros:
                entries.append(self._book(new, posting, given_id, reason))
        delta.add_request(members, 1)
        delta.add_execution(new, split, entries[unmoved:], 1)
        if is_sample:
            delta.add_sample(new)
        self._log_delta(new, delta, cause, is_sample)

    def executions(self) -> list[Execution]:
        return [*self.created.values(), *self.updated.values()]

    def touched(self) -> set[int]:
        """Ids of all that it has read or changed. Change sets that share none are independent."""
        members = (e.fact_id for executions in self._requests.values() for e in executions)
        return {*members, *self._entries_by_fact, *self.updated, *self._digests.values()}

    def follow(self, head: Head) -> None:
        """Make it come after a later head than the one that it was decided at."""
        names = ("event_seq", "entry_no", "request_no")
        seqs, entries, requests = (getattr(head, n) - getattr(self._start, n) for n in names)
        own, self._shift = self.head, (seqs, entries, requests)
        self.head = structs.replace(
            head,
            event_seq=own.event_seq + seqs,
            entry_no=own.entry_no + entries,
            request_no=own.request_no + requests,
        )
        self.head.use_measures(own.used_measures.split())

    def renumber(self) -> None:
        """This is the long part of `follow`, which needs no lock."""
        (seqs, entries, requests), start, self._shift = self._shift, self._start, (0, 0, 0)
        if not (seqs or entries or requests):
            return
        for e in self.executions():
            e.last_seq += seqs * (e.last_seq > start.event_seq)
            e.request_no += requests * (e.request_no > start.request_no)
        self.entries = [Entry(entry[0] + entries, *entry[1:]) for entry in self.entries]
        self.lines = [
            Line(
                (s[0] + seqs, *s[1:7], s[7] + seqs * (s[7] > start.event_seq), *s[8:]),
                at_ms,
                labels,
                sums,
            )
            for s, at_ms, labels, sums in self.lines
        ]

    def log_moves(self, execution: Execution, moves: Delta, cause: Cause) -> None:
        """Log sums that move between the lines of a request, while its executions stay the same."""
        if self._log_delta(execution, moves, cause, is_sample=False):
            self.updated[execution.fact_id] = execution

    def rebook(self, execution: Execution, after_ms: int, moves: Delta, reason: str) -> None:
        """Move what was booked for an execution after some time to now, by pairs of corrections."""
        amounts: Counter[tuple[int, str]] = Counter()
        for entry in self._entries_by_fact[execution.fact_id]:
            if entry.booked_ms > after_ms:
                amounts[entry.booked_ms, entry.account_id] += entry.spend_delta_micros
        for (booked_ms, account_id), micros in amounts.items():
            for at_ms, sign in ((booked_ms, -1), (NOW, 1)) if micros else ():
                posting = _Posting("correction", account_id, sign * micros)
                moves.add_entries(execution, [self._book(execution, posting, "", reason, at_ms)], 1)
        self.log_moves(execution, moves, "set_back")

    def _log_delta(self, e: Execution, delta: Delta, cause: Cause, is_sample: bool) -> bool:
        """Return whether there was anything to log."""
        if lines := [line for line in delta.lines.items() if any(structs.astuple(line[1]))]:
            self._log(e, cause, lines, is_sample)
        return bool(lines)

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
            execution.request_digest = self._digests[name]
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
        self.head.entry_no += 1
        entry = Entry(
            self.head.entry_no,
            of.org_id,
            posting.kind,
            posting.account_id,
            of.fact_id,
            posting.spend_micros,
            -posting.spend_micros,
            of.request_ms,
            at_ms,
            given_id,
            reason,
        )
        self.entries.append(entry)
        return entry

    def _log(
        self, e: Execution, cause: Cause, lines: list[tuple[LineKey, Sums]], is_sample: bool
    ) -> None:
        seq = self.head.event_seq = self.head.event_seq + 1
        e.change_no += 1
        sample_rank = digest64(e.event_id) % 2**31 if is_sample else 0
        for line_no, ((booked_ms, labels), sums) in enumerate(lines):
            # A plain tuple, in the order of the log's columns: this runs for every event.
            start = (
                seq,
                line_no,
                FORMAT_VERSION,
                cause,
                e.fact_id,
                e.change_no,
                e.revision,
                e.last_seq,
                sample_rank,
                e.request_ms,
            )
            self.lines.append(Line(start, booked_ms, labels, structs.astuple(sums)))
        e.last_seq = seq


def _postings(old: Execution | None, new: Execution, cause: Cause) -> list[_Posting]:
    """The entries that a change calls for."""
    account_id = new.dimensions.account
    if old is None:
        return [_Posting("charge", account_id, new.net_micros)]
    if old.dimensions.account != account_id:
        return [
            _Posting("correction", old.dimensions.account, -old.net_micros),
            _Posting("correction", account_id, new.net_micros),
        ]
    micros = new.net_micros - old.net_micros
    if cause == "refund":
        return [_Posting("refund", account_id, micros)]
    gets_price = cause == "pricing" and old.priced_by == "unpriced"
    is_late = micros > 0 and not old.set_aside and (cause == "revision" or gets_price)
    return [_Posting("late_settlement" if is_late else "correction", account_id, micros)]


def _gives_sample(execution: Execution) -> bool:
    return (
        not execution.sampled
        and not execution.exclusion
        and not execution.usage.summed_calls
        and execution.generate
        and execution.dimensions.outcome == "success"
        and execution.ttft_ms > 0
        and execution.latency_ms > 0
    )

"""The changes of one transaction, decided in memory before any is written. Pure.

Every change to an execution goes through `Draft.change`, which finds its request, books the
difference in its net spend, and logs the difference in its contribution.
"""

from typing import Literal

from msgspec import structs

from meterbook.billing.ledger import Entry, Kind
from meterbook.digests import digest64
from meterbook.facts.execution import Execution, labels_of
from meterbook.facts.lookup import RequestRef, request_of
from meterbook.log.append import FORMAT_VERSION, Line
from meterbook.log.head import Head
from meterbook.projector.delta import Delta
from meterbook.times import HOUR_MS

Cause = Literal["projection", "revision", "refund", "pricing", "review"]
# The org, the reported account, the key and the request id.
RequestName = tuple[str, str, str, str]

EXECUTIONS_PER_REQUEST_MAX = 100


def request_name(execution: Execution) -> RequestName:
    e = execution
    return e.org_id, e.reported_account, e.dimensions.key, e.request_id


class Draft:
    def __init__(
        self,
        head: Head,
        requests: dict[RequestRef, list[Execution]],
        last_opened: dict[RequestName, RequestRef],
        entries_by_fact: dict[int, list[Entry]],
    ) -> None:
        """Takes all that is stored of the executions to be changed, and of their requests."""
        self.head = head
        self._requests = requests
        self._last_opened = last_opened
        self._entries_by_fact = entries_by_fact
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
        if not new.request_no:
            if new.exclusion:
                return
            self._join_request(new)

        delta = Delta(self.head.booked_ms)
        members = self._requests[request_of(new)]
        entries = self._entries_by_fact.setdefault(new.fact_id, [])
        # Entries that stay on their lines would cancel out, and there can be thousands.
        unmoved = len(entries) if old and labels_of(old) == labels_of(new) else 0
        if members:
            delta.add_request(members, -1)
            members[:] = [member for member in members if member.fact_id != new.fact_id]
        if old:
            delta.add_execution(old, entries[unmoved:], -1)
        members.append(new)
        for kind, account_id, spend_micros in _postings(old, new, cause):
            if spend_micros:
                entries.append(self._book(new, kind, account_id, spend_micros, given_id, reason))
        delta.add_request(members, 1)
        delta.add_execution(new, entries[unmoved:], 1)
        sample_rank = 0
        if _gives_sample(new):
            new.sampled, sample_rank = True, digest64(new.event_id) % 2**31
            delta.add_sample(new)
        self._log(new, cause, delta, sample_rank)

    def _join_request(self, execution: Execution) -> None:
        name = request_name(execution)
        last = self._last_opened.get(name)
        if last and self._has_room(last, execution):
            _, execution.request_ms, execution.request_no = last
            return
        self.head.request_no += 1
        execution.request_ms, execution.request_no = execution.occurred_ms, self.head.request_no
        opened = request_of(execution)
        self._requests[opened] = []
        if execution.request_id:
            execution.request_digest = digest64(name)
            self._last_opened[name] = opened

    def _has_room(self, request: RequestRef, execution: Execution) -> bool:
        is_near = abs(execution.occurred_ms - request[1]) <= HOUR_MS
        return is_near and len(self._requests[request]) < EXECUTIONS_PER_REQUEST_MAX

    def _book(
        self, of: Execution, kind: Kind, account_id: str, micros: int, given_id: str, reason: str
    ) -> Entry:
        self.head.entry_no += 1
        entry = Entry(
            self.head.entry_no,
            of.org_id,
            kind,
            account_id,
            of.fact_id,
            micros,
            -micros,
            of.request_ms,
            self.head.booked_ms,
            given_id,
            reason,
        )
        self.entries.append(entry)
        return entry

    def _log(self, execution: Execution, cause: Cause, delta: Delta, sample_rank: int) -> None:
        lines = [
            (*key, measures)
            for key, sums in delta.lines.items()
            if any(measures := structs.astuple(sums))
        ]
        if not lines:
            return
        self.head.event_seq += 1
        execution.change_no += 1
        header = (
            *(FORMAT_VERSION, cause, execution.fact_id, execution.change_no, execution.revision),
            *(execution.last_seq, sample_rank, execution.org_id, execution.request_ms),
        )
        execution.last_seq = self.head.event_seq
        for line_no, (booked_ms, labels, measures) in enumerate(lines):
            self.lines.append(((execution.last_seq, line_no, *header, booked_ms), labels, measures))


def _postings(old: Execution | None, new: Execution, cause: Cause) -> list[tuple[Kind, str, int]]:
    """The kind, the account and the spend of each entry that a change calls for."""
    account_id = new.dimensions.account
    if old is None:
        return [("charge", account_id, new.net_micros)]
    if old.dimensions.account != account_id:
        return [
            ("correction", old.dimensions.account, -old.net_micros),
            ("correction", account_id, new.net_micros),
        ]
    micros = new.net_micros - old.net_micros
    if cause == "refund":
        return [("refund", account_id, micros)]
    gets_price = cause == "pricing" and old.priced_by == "unpriced"
    is_late = micros > 0 and (cause == "revision" or gets_price)
    return [("late_settlement" if is_late else "correction", account_id, micros)]


def _gives_sample(execution: Execution) -> bool:
    return (
        not execution.sampled
        and not execution.exclusion
        and execution.generate
        and execution.dimensions.outcome == "success"
        and execution.ttft_ms > 0
        and execution.latency_ms > 0
    )

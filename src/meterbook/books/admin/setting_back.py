"""Mends books in which something was booked while a clock was far ahead.

Booking time never goes back by itself, so every later entry would be booked in the future too.
This sets it back to now. What was booked ahead is moved to now by appending: one entry takes it
off the future time, and another books it again.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby, islice

from msgspec import Struct

from meterbook.books.ledger.booking import load_change_set
from meterbook.books.ledger.delta import Delta
from meterbook.core.measures import COUNT_MEASURES, MEASURES
from meterbook.core.scope import Scope
from meterbook.core.times import LAST_MS, Clock, to_datetime
from meterbook.storage import lookup
from meterbook.storage.appending import NOW, post_entries
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.labels import numbered_labels, numbered_tags
from meterbook.storage.ledger import Entry, posted_after, spend_booked_after
from meterbook.storage.log.head import Head, lock_head, read_head, store_head
from meterbook.storage.log.reading import read_rows
from meterbook.storage.log.scan import Scan
from meterbook.storage.log.shape import Shape
from meterbook.storage.transaction import Row, Transaction

_REASON = "booked while the clock was ahead"
_EXECUTIONS_PER_PAGE = 2_000


class SetBackRequest(Struct, forbid_unknown_fields=True):
    """A preview unless `commit` is true."""

    commit: bool = False


class SetBack(Struct):
    """`ahead_at` is the booking time that is ahead of the clock, or null if all is well."""

    committed: bool
    ahead_at: datetime | None
    spend_micros: int


def set_back(db: Database, scope: Scope, request: SetBackRequest, clock: Clock) -> SetBack:
    scope.require()
    with db.write() if request.commit else db.read() as tx:
        head = lock_head(tx) if request.commit else read_head(tx)
        now_ms, ahead_ms = clock(), head.booked_ms
        if not head.is_ahead(now_ms):
            return SetBack(False, None, 0)
        spend_micros = spend_booked_after(tx, now_ms)
        if request.commit:
            tx.lift_limits()
            head.booked_ms, head.ahead_ms = now_ms, max(head.ahead_ms, ahead_ms)
            _move_usage(tx, head)
            _move_credit(tx, head)
            record_change(tx, scope, "", "ledger.set_back", amount_micros=spend_micros)
            store_head(tx, head)
    return SetBack(request.commit, to_datetime(ahead_ms), spend_micros)


def _move_usage(tx: Transaction, head: Head) -> None:
    ahead = Scan(0, head.event_seq, ranges=[(head.booked_ms + 1, LAST_MS)], basis="booked")
    shape = Shape(["fact_id", "booked_ms", "label_no", "tag_no", *COUNT_MEASURES])
    lines = sorted(map(tuple, read_rows(tx, ahead, shape)))
    by_fact = ((fact_id, list(own)) for fact_id, own in groupby(lines, lambda line: line[0]))
    while page := dict(islice(by_fact, _EXECUTIONS_PER_PAGE)):
        _move_page(tx, head, page)


def _move_page(tx: Transaction, head: Head, lines: dict[int, list[Row]]) -> None:
    """Money moves with its entries. Counts have no entries, so their lines are moved directly."""
    labels = numbered_labels(tx, {line[2] for own in lines.values() for line in own})
    tags = numbered_tags(tx, {line[3] for own in lines.values() for line in own})
    executions = lookup.by_id(tx, lines)
    change_set = load_change_set(tx, head, executions)
    for execution in executions:
        moves = Delta()
        for _, booked_ms, label_no, tag_no, *counts in lines[execution.fact_id]:
            whole = (*labels[label_no], *tags[tag_no])
            moves.move(_as_sums(counts), (booked_ms, whole), (NOW, whole))
        change_set.rebook(execution, head.booked_ms, moves, _REASON)
    change_set.rows.store(tx)


def _as_sums(counts: Sequence[int]) -> list[int]:
    by_name = dict(zip(COUNT_MEASURES, counts, strict=True))
    return [by_name.get(name, 0) for name in MEASURES]


def _move_credit(tx: Transaction, head: Head) -> None:
    """Top-ups and adjustments."""
    amounts: Counter[tuple[str, str, int]] = Counter()
    for entry in posted_after(tx, head.booked_ms):
        amounts[entry.org_id, entry.account_id, entry.booked_ms] += entry.balance_delta_micros
    entries = []
    for (org_id, account_id, booked_ms), micros in amounts.items():
        for at_ms, sign in ((booked_ms, -1), (head.booked_ms, 1)) if micros else ():
            head.entry_no += 1
            entries.append(
                Entry(
                    entry_no=head.entry_no,
                    org_id=org_id,
                    kind="adjustment",
                    account_id=account_id,
                    fact_id=0,
                    spend_delta_micros=0,
                    balance_delta_micros=sign * micros,
                    occurred_ms=at_ms,
                    booked_ms=at_ms,
                    given_id="",
                    reason=_REASON,
                )
            )
    post_entries(tx, head, entries, "set_back")

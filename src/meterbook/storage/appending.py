"""Appends rows to the books, and keeps up all that is derived from them."""

from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec import structs
from sqlalchemy import update

from meterbook.core.digests import digest64
from meterbook.core.dimensions import LABELS, TAG_LABELS
from meterbook.core.execution import Execution, labels_of
from meterbook.storage.execution_rows import IS_CURRENT, attributes_of
from meterbook.storage.id_runs import NewIds
from meterbook.storage.ledger import Account, Entry, add_to_balances, note_bookings
from meterbook.storage.log.head import Head, store_head
from meterbook.storage.numbering import Numbering
from meterbook.storage.row import BITS, CAUSES, KINDS, BookRow, Cause, measures_in, rows_of_line
from meterbook.storage.schema import book_rows
from meterbook.storage.transaction import Row, Transaction

# As a booking time, it stands for the time at which the row is stored.
NOW = -1

_SAMPLES = 1 << BITS.index("samples")
_TAGS_AT = -len(TAG_LABELS)
_CAUSE_NOS = {cause: number for number, cause in enumerate(CAUSES)}
_encode = msgspec.json.Encoder().encode


def labels_of_account(org_id: str, account_id: str) -> Row:
    """For an entry in a row of its own. Its other labels are its execution's."""
    return org_id, account_id, *[""] * (len(LABELS) - 1)


class NewRows:
    """Rows that are decided and not yet stored. They take their numbers from `head`.

    Until they are stored, they name their labels, tags and attributes by places in `Numbering`.
    """

    def __init__(self, head: Head) -> None:
        self.head, self._start = head, structs.replace(head)
        self.ids = NewIds()
        self._rows: list[BookRow] = []
        self._states: dict[int, BookRow] = {}
        self._superseded: list[int] = []
        self._numbering, self._is_numbered = Numbering(), False
        self._cause = self._line_no = 0

    def begin(self, cause: Cause) -> None:
        """The rows that follow are one projection event. If none follows, it takes no number."""
        self._cause, self._line_no = _CAUSE_NOS[cause], 0

    def add_first(self, e: Execution, measures: int, kinds: Sequence[int], entry_no: int) -> None:
        """A state that is also the execution's charge, if it has one, and its one line."""
        row = self.row_of(e, measures)
        row.input_micros, row.cache_read_micros, row.cache_write_micros = kinds[:3]
        row.output_micros, row.saved_micros = kinds[3:]
        row.entry_no, row.sample_rank = entry_no, _sample_rank(e.event_id, measures)
        self._append(row)
        self._states[e.fact_id] = row

    def add_repeat(self, row: BookRow, tags: Row) -> None:
        """A first sighting that nothing else here will change. It takes its own numbers."""
        head = self.head
        row.event_seq = head.event_seq = head.event_seq + 1
        row.request_no = head.request_no = head.request_no + 1
        if row.amount_micros or row.markup_micros:
            row.entry_no = head.entry_no = head.entry_no + 1
        row.tag_no = self._numbering.tags.place_of(tags)
        row.sample_rank = _sample_rank(row.event_id, row.measures)
        self._rows.append(row)

    def add_state(self, e: Execution, is_new: bool) -> None:
        if earlier := self._states.get(e.fact_id):
            earlier.is_current = 0
        elif not is_new:
            self._superseded.append(e.fact_id)
        self._append(row := self.row_of(e, 0))
        self._states[e.fact_id] = row

    def add_entry(self, entry: Entry) -> None:
        row = row_of_entry(entry)
        row.label_no = self._numbering.labels.place_of(
            labels_of_account(entry.org_id, entry.account_id)
        )
        row.request_no = self.head.request_no
        self._append(row)

    def add_line(self, e: Execution, booked_ms: int, labels: Row, sums: Sequence[int]) -> None:
        for row in rows_of_line(sums):
            row.fact_id, row.request_ms, row.revision = e.fact_id, e.request_ms, e.revision
            row.booked_ms, row.sample_rank = booked_ms, _sample_rank(e.event_id, row.measures)
            row.label_no, row.tag_no = self._places_of(labels)
            self._append(row)

    def row_of(self, e: Execution, measures: int) -> BookRow:
        """An execution's state, as a row that has yet to be added."""
        usage, (label_no, tag_no) = e.usage, self._places_of(labels_of(e))
        return BookRow(
            label_no=label_no,
            tag_no=tag_no,
            booked_ms=NOW,
            fact_id=e.fact_id,
            request_ms=e.request_ms,
            measures=measures,
            weight=1,
            amount_micros=e.settled_micros,
            markup_micros=e.markup_micros,
            input_tokens=usage.input_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            output_tokens=usage.output_tokens,
            reasoning_tokens=usage.reasoning_tokens,
            ttft_ms=e.ttft_ms,
            latency_ms=e.latency_ms,
            is_current=1,
            request_no=e.request_no,
            attribute_no=self._numbering.attributes.place_of(attributes_of(e)),
            revision=e.revision,
            event_offset_ms=e.event_time - e.request_ms,
            occurred_offset_ms=e.occurred_ms - e.request_ms,
            refunded_micros=e.refunded_micros,
            cache_write_1h_tokens=usage.cache_write_1h_tokens,
            web_searches=usage.web_searches,
            summed_calls=usage.summed_calls,
            prompt_tokens_each=usage.prompt_tokens_each,
            exclusion=e.exclusion,
            review=e.review,
            event_id=e.event_id,
            request_id=e.request_id,
            response_id=e.response_id,
            error_code=e.error_code,
            claim_json=e.claim_json,
            units_json=_encode(dict(usage.units)).decode() if usage.units else "",
            kinds_json=e.kinds_json,
        )

    def find_numbers(self, tx: Transaction) -> None:
        """Do the part of storing that needs no lock. No row may be added afterwards."""
        if not self._is_numbered:
            self._is_numbered = True
            self._numbering.find(tx, dict.fromkeys([r.label_no for r in self._rows if r.measures]))
            self.head.use_measures(measures_in(self._rows, self.head.unused_measures()))

    def store(self, tx: Transaction, later: Head | None = None) -> None:
        """The caller holds the log's lock. It gives `later` if the rows were decided without."""
        self.find_numbers(tx)
        if later:
            self._follow(later)
        numbering, now_ms = self._numbering, self.head.booked_ms
        entries, spent = [row for row in self._rows if row.entry_no], dict[int, int]()
        for row in entries:
            spent[row.label_no] = spent.get(row.label_no, 0) + row.amount_micros
        changes, labels = Counter[Account](), list(numbering.labels.places)
        for place, micros in spent.items():
            changes[labels[place][:2]] -= micros
        label_nos, tag_nos = numbering.complete_labels(tx), numbering.tags.complete(tx)
        attribute_nos = numbering.attributes.complete(tx)
        for row in self._rows:
            row.org_no, row.label_no = label_nos[row.label_no]
            row.tag_no, row.attribute_no = tag_nos[row.tag_no], attribute_nos[row.attribute_no]
            if row.booked_ms == NOW:
                row.booked_ms = now_ms
        if self._superseded:
            these = tx.one_of(book_rows.c.fact_id, self._superseded)
            tx.execute(update(book_rows).where(these, IS_CURRENT).values(is_current=0))
        tx.insert(book_rows, list(map(structs.astuple, self._rows)))
        note_bookings(tx, entries)
        add_to_balances(tx, changes)
        self.ids.store(tx)
        store_head(tx, self.head)

    def _follow(self, head: Head) -> None:
        """Move the numbers past those that other orgs' rows have taken meanwhile."""
        start, own = self._start, self.head
        seqs, entries = head.event_seq - start.event_seq, head.entry_no - start.entry_no
        requests = head.request_no - start.request_no
        for row in self._rows if seqs else ():
            row.event_seq += seqs
            row.entry_no += entries if row.entry_no else 0
            if row.request_no > start.request_no or (row.entry_no and not row.attribute_no):
                row.request_no += requests
        self.head = structs.replace(
            head,
            event_seq=own.event_seq + seqs,
            entry_no=own.entry_no + entries,
            request_no=own.request_no + requests,
        )
        self.head.use_measures(own.used_measures.split())

    def _append(self, row: BookRow) -> None:
        self.head.event_seq += not self._line_no
        row.event_seq, row.line_no, row.cause = self.head.event_seq, self._line_no, self._cause
        self._line_no += 1
        self._rows.append(row)

    def _places_of(self, labels: Row) -> tuple[int, int]:
        numbering = self._numbering
        return numbering.labels.place_of(labels[:_TAGS_AT]), numbering.tags.place_of(
            labels[_TAGS_AT:]
        )


def row_of_entry(entry: Entry) -> BookRow:
    return BookRow(
        fact_id=entry.fact_id,
        request_ms=entry.occurred_ms,
        booked_ms=entry.booked_ms,
        entry_no=entry.entry_no,
        kind=KINDS.index(entry.kind),
        amount_micros=-entry.balance_delta_micros,
        markup_micros=entry.markup_micros,
        given_id=entry.given_id,
        reason=entry.reason,
    )


def post_entries(tx: Transaction, head: Head, entries: Sequence[Entry], cause: Cause) -> None:
    """Top-ups and adjustments, which are in no statistic. The caller holds the log's lock."""
    rows = NewRows(head)
    for entry in entries:
        rows.begin(cause)
        rows.add_entry(entry)
    rows.store(tx)


def _sample_rank(event_id: str, measures: int) -> int:
    return digest64(event_id) % 2**31 if measures & _SAMPLES else 0

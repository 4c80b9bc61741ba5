"""Moves the released formats' executions, entries and lines into the one table of rows.

Every projection event and every entry keeps its number, and every event its sums. So closed
months, entries' ids and the rollups' checkpoints all still hold.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

from msgspec import structs
from sqlalchemy import Column, MetaData, Table, exists, inspect, select, text

from meterbook.books.ledger.kinds import split
from meterbook.books.rate_cards import load_cards
from meterbook.core.dimensions import LABELS
from meterbook.core.errors import Conflict
from meterbook.core.measures import KIND_MEASURES, MEASURES, Sums
from meterbook.ops.upgrading.costs import Costs, usage_of
from meterbook.storage import id_runs
from meterbook.storage.appending import labels_of_account, row_of_entry
from meterbook.storage.ledger import Entry, note_bookings
from meterbook.storage.log.head import lock_head, store_head
from meterbook.storage.numbering import Numbering
from meterbook.storage.parquet import read_columns
from meterbook.storage.row import BITS, CAUSES, SOURCE_OF, USAGE, BookRow, measures_in, rows_of_line
from meterbook.storage.schema import attribute_sets, book_rows, label_sets, orgs
from meterbook.storage.transaction import Row, Transaction
from meterbook.storage.upgrade_progress import report_step

# The rows of `label_sets`, by their numbers.
Labels = dict[int, Any]

_OLD_TABLES = ("old_facts", "old_entries", "old_lines", "old_segments")
_PAGE_SIZE = 10_000
# A line is read as these, which are also the first fields of a row, then these, then its sums.
_PLACE = ("event_seq", "line_no", "org_no", "label_no", "tag_no", "booked_ms", "fact_id")
_OLD_MEASURES = [name for name in MEASURES if name != "markup_micros"]
_LINE = (*_PLACE, "occurred_ms", "sample_rank", "revision", "cause", *_OLD_MEASURES)
_SUMS_AT, _MARKUP_AT = len(_LINE) - len(_OLD_MEASURES), MEASURES.index("markup_micros")
_UNIT_AT = 1 + LABELS.index("unit")
_MONEY = sum(1 << place for place, name in enumerate(BITS) if name.endswith("_micros"))
_IN_STATE = [(SOURCE_OF[name][1], name) for name in (*USAGE[:6], "ttft_ms", "latency_ms")]


def convert_rows(tx: Transaction, is_first_format: bool) -> list[str]:
    """Return the names of the segments' files, which are no longer needed."""
    moving = _Moving(tx, is_first_format)
    segments = tx.rows(text("SELECT * FROM old_segments ORDER BY first_seq"))
    for lines in moving.pages_of_lines([s for s in segments if s.state != "sealed"]):
        moving.move_events(lines)
    moving.move_the_rest()
    _index_requests(tx, moving.facts, is_first_format)
    report_step("Dropping the old tables")
    for name in _OLD_TABLES:
        tx.execute(text(f"DROP TABLE {name}"))
    return [segment.file_name for segment in segments]


class _Moving:
    def __init__(self, tx: Transaction, lacks_kinds: bool) -> None:
        self._tx, self._lacks_kinds, self._head = tx, lacks_kinds, lock_head(tx)
        self.facts, self._old_entries, self._old_lines = (
            _old(tx, name) for name in _OLD_TABLES[:3]
        )
        self._state_names = [name for name in BookRow.__struct_fields__ if name in self.facts.c]
        self._costs, self._refunded = Costs(tx), self._ids_of_refunded()
        self._entries = self._read_entries()
        self._next_entry = next(self._entries, None)
        self._last_request_no = 0
        # For the page under way. A row that waits for its labels' number is listed with them.
        self._rows: list[BookRow] = []
        self._unnumbered: list[tuple[BookRow, Row]] = []
        self._labels: Labels = {}
        self._ids = id_runs.NewIds()

    def pages_of_lines(self, archived: Sequence[Any]) -> Iterator[Sequence[Row]]:
        tx, old, after_seq = self._tx, self._old_lines.c, 0
        for segment in archived:
            if not tx.archive.is_readable(segment):
                raise Conflict(
                    f"the upgrade needs the archived file {segment.file_name}, which is missing "
                    f"from {tx.archive} or damaged; restore it, or give the server's --data"
                )
        in_order = select(*(old[name] for name in _LINE)).order_by(old.event_seq, old.line_no)
        for segment in [*archived, None]:
            last_seq = segment.first_seq - 1 if segment else self._head.event_seq
            for seq in range(after_seq, last_seq, _PAGE_SIZE):
                within = old.event_seq.between(seq + 1, min(seq + _PAGE_SIZE, last_seq))
                yield tx.rows(in_order.where(within))
            if segment:
                yield sorted(read_columns(tx.archive.folder / segment.file_name, _LINE))
                after_seq = segment.last_seq

    def move_events(self, lines: Sequence[Row]) -> None:
        """An execution's state goes with its last event, and each entry with the next that is of
        its execution. Entries were numbered in the order of their events."""
        if not lines:
            return
        report_step("Storing each call once", lines[0][0] / self._head.event_seq)
        these = self._tx.one_of(self.facts.c.fact_id, {line[6] for line in lines})
        in_page = (self.facts.c.last_seq + 0).between(lines[0][0], lines[-1][0])
        states = {fact.last_seq: fact for fact in self._read_facts(these, in_page)}
        kinds = self._kinds_of(list(states.values())) if self._lacks_kinds else {}
        marked = self._marked_entries(states.values(), self._labels)
        for seq, of_event in groupby(lines, lambda line: line[0]):
            own, first = list(of_event), len(self._rows)
            fact, fact_id, cause = states.get(seq), own[0][6], CAUSES.index(own[0][10])
            if fact:
                self._add_lines(own, fact, kinds.get(fact_id, {}), marked.get(fact_id, []))
            else:
                self._add_lines(own, None, {}, [])
            state = fact and self._add_state(fact, self._rows[first:])
            while (entry := self._next_entry) and entry.fact_id in (fact_id, 0):
                self._add_entry(entry, state)
                state = None
            for line_no, row in enumerate(self._rows[first:]):
                row.event_seq, row.line_no, row.cause = seq, line_no, cause
        self._store()

    def move_the_rest(self) -> None:
        """Executions that were never in a total, and entries that no event came before."""
        tx, fact_id, after_id = self._tx, self.facts.c.fact_id, 0
        is_moved = exists().where(book_rows.c.fact_id == fact_id, book_rows.c.is_current != 0)
        while (facts := self._read_facts(fact_id > after_id, ~is_moved, limit=_PAGE_SIZE)) or (
            self._next_entry
        ):
            for fact in facts:
                self._add_state(fact, [])
                after_id = fact.fact_id
            while (entry := self._next_entry) and len(self._rows) < _PAGE_SIZE:
                self._add_entry(entry, None)
            for row in self._rows:
                self._head.event_seq += 1
                row.event_seq, row.cause = self._head.event_seq, CAUSES.index("upgrade")
            self._store()
        store_head(tx, self._head)

    def _add_lines(
        self, lines: list[Row], fact: Any, kinds: dict[str, Sums], entries: list[Entry]
    ) -> None:
        """`kinds` are the sums that the first format's log lacks, by unit. No log had a markup."""
        markups = Counter[tuple[int, str]]()
        for entry in entries:
            markups[entry.booked_ms, entry.account_id] += entry.markup_micros
        for line in lines:
            markup_micros, old = 0, line[_SUMS_AT:]
            if markups and line[3:5] == (fact.label_no, fact.tag_no):
                markup_micros = markups.pop((line[5], self._labels[fact.label_no].account), 0)
            sums = (*old[:_MARKUP_AT], markup_micros, *old[_MARKUP_AT:])
            if "" in kinds and line[3] == fact.label_no:
                more = structs.astuple(kinds.pop(""))
                sums = tuple(a + b for a, b in zip(sums, more, strict=True))
            self._add_line(line, sums)
        for unit, more_sums in kinds.items():
            labels = tuple(self._labels[fact.label_no][2:])
            labels = (*labels[:_UNIT_AT], unit, *labels[_UNIT_AT + 1 :])
            rows = self._add_line(lines[-1], structs.astuple(more_sums))
            self._unnumbered += [(row, labels) for row in rows]
        for (booked_ms, account), micros in markups.items():
            org_id, _, *others = self._labels[fact.label_no][2:]
            for row in self._add_line(lines[-1], structs.astuple(Sums(markup_micros=micros))):
                row.booked_ms, row.tag_no = booked_ms, fact.tag_no
                self._unnumbered.append((row, (org_id, account, *others)))

    def _add_line(self, line: Row, sums: Sequence[int]) -> list[BookRow]:
        rows = rows_of_line(sums)
        for row in rows:
            row.org_no, row.label_no, row.tag_no, row.booked_ms, row.fact_id = line[2:7]
            row.request_ms, row.sample_rank, row.revision = line[7:10]
        self._rows += rows
        return rows

    def _add_state(self, fact: Any, lines: list[BookRow]) -> BookRow | None:
        """Return the row, if it is also the one line of a call's first sighting."""
        state = dict(zip(self._state_names, fact, strict=False), amount_micros=fact.settled_micros)
        state["markup_micros"] = self._costs.markup_micros(fact)
        line = lines[0] if len(lines) == 1 else None
        is_first = (
            line is not None
            and fact.request_no > self._last_request_no
            and (line.label_no, line.tag_no) == (fact.label_no, fact.tag_no)
            and not (self._unnumbered and self._unnumbered[-1][0] is line)
            and (line.amount_micros == fact.settled_micros or not line.measures & _MONEY)
            and all(
                getattr(line, n) == state[n] for bit, n in _IN_STATE if line.measures >> bit & 1
            )
        )
        if fact.response_id:
            labels, at_ms = self._labels[fact.label_no], fact.request_ms + fact.event_offset_ms
            self._ids.add_response(
                labels.org_id, labels.source, fact.response_id, fact.fact_id, at_ms
            )
        if not (line and is_first):
            self._rows.append(BookRow(**state, is_current=1, booked_ms=self._head.booked_ms))
            return None
        self._last_request_no = fact.request_no
        self._rows[-1] = structs.replace(line, **state, is_current=1)
        return self._rows[-1]

    def _add_entry(self, entry: Entry, first: BookRow | None) -> None:
        self._next_entry = next(self._entries, None)
        if first and entry[2:] == (
            *("charge", self._labels[first.label_no].account, first.fact_id),
            *(first.amount_micros, -first.amount_micros, first.request_ms, first.booked_ms, "", ""),
            first.markup_micros,
        ):
            first.entry_no = entry.entry_no
            return
        self._rows.append(row := row_of_entry(entry))
        row.request_no = self._last_request_no
        self._unnumbered.append((row, labels_of_account(entry.org_id, entry.account_id)))

    def _store(self) -> None:
        tx, rows = self._tx, self._rows
        numbering = Numbering()
        places = [numbering.labels.place_of(labels) for _, labels in self._unnumbered]
        numbering.find(tx)
        numbers = numbering.complete_labels(tx)
        for (row, _), place in zip(self._unnumbered, places, strict=True):
            row.org_no, row.label_no = numbers[place]
        self._head.use_measures(measures_in(rows, self._head.unused_measures()))
        tx.insert(book_rows, list(map(structs.astuple, rows)))
        note_bookings(tx, [row for row in rows if row.entry_no])
        self._ids.store(tx)
        self._rows, self._unnumbered, self._ids = [], [], id_runs.NewIds()

    def _read_facts(self, *conditions: Any, limit: int | None = None) -> Sequence[Any]:
        facts, self._labels = self._facts(*conditions, limit=limit)
        return facts

    def _facts(self, *conditions: Any, limit: int | None = None) -> tuple[Sequence[Any], Labels]:
        tx, old = self._tx, self.facts.c
        wanted = select(
            *(old[name] for name in self._state_names), old.settled_micros, old.last_seq
        )
        facts = tx.rows(wanted.where(*conditions).order_by(old.fact_id).limit(limit))
        named = tx.one_of(label_sets.c.label_no, {fact.label_no for fact in facts})
        return facts, {row.label_no: row for row in tx.rows(select(label_sets).where(named))}

    def _read_entries(self) -> Iterator[Entry]:
        after_no = 0
        while page := self._entries_where(self._old_entries.c.entry_no > after_no, _PAGE_SIZE):
            ids = {entry.fact_id for entry in page}
            ids = ids if self._costs.has_markups else ids & self._refunded
            marked = self._marked_entries(*self._facts(self._tx.one_of(self.facts.c.fact_id, ids)))
            by_number = {entry.entry_no: entry for own in marked.values() for entry in own}
            yield from (by_number.get(entry.entry_no, entry) for entry in page)
            after_no = page[-1].entry_no

    def _entries_where(self, condition: Any, limit: int | None = None) -> list[Entry]:
        old = self._old_entries.c
        columns = (old.entry_no, orgs.c.org_id, *(old[name] for name in Entry._fields[2:-1]))
        found = select(*columns).outerjoin(orgs, orgs.c.org_no == old.org_no).where(condition)
        return [Entry(*row) for row in self._tx.rows(found.order_by(old.entry_no).limit(limit))]

    def _ids_of_refunded(self) -> set[int]:
        old = self.facts.c
        return set(self._tx.values(select(old.fact_id).where(old.refunded_micros != 0)))

    def _marked_entries(self, facts: Iterable[Any], labels: Labels) -> dict[int, list[Entry]]:
        """All the entries of those executions whose cost is not their amount."""
        differing = {f.fact_id: f for f in facts if f.refunded_micros or self._costs.markup_of(f)}
        found: dict[int, list[Entry]] = {}
        for entry in self._entries_where(self._tx.one_of(self._old_entries.c.fact_id, differing)):
            found.setdefault(entry.fact_id, []).append(entry)
        return {
            n: self._costs.of_entries(differing[n], labels[differing[n].label_no].account, entries)
            for n, entries in found.items()
        }

    def _kinds_of(self, facts: Sequence[Any]) -> dict[int, dict[str, Sums]]:
        """The first format did not split the spend by what it paid for."""
        tx, attributes = self._tx, attribute_sets.c
        named = tx.one_of(attributes.attribute_no, {fact.attribute_no for fact in facts})
        by_rates = select(attributes.attribute_no, attributes.card_id).where(named)
        card_ids = dict(map(tuple, tx.rows(by_rates.where(attributes.priced_by == "rates"))))
        cards, found = load_cards(tx, card_ids.values()), {}
        for fact in facts:
            if fact.attribute_no in card_ids and not fact.exclusion:
                card = cards[card_ids[fact.attribute_no]].times(self._costs.markup_of(fact))
                net_micros = max(0, fact.settled_micros - fact.refunded_micros)
                parts = split(card, usage_of(fact), net_micros)
                tokens = dict(zip(KIND_MEASURES, parts.tokens, strict=False))
                found[fact.fact_id] = {"": Sums(**tokens, saved_micros=parts.saved_micros)} | {
                    unit: Sums(unit_micros=micros) for unit, micros in parts.units.items()
                }
        return found


def _index_requests(tx: Transaction, facts: Table, is_first_format: bool) -> None:
    """In the order opened. The first format's keys could not be found by the id alone."""
    report_step("Indexing the requests")
    old, labels, attributes = facts.c, label_sets.c, attribute_sets.c
    names = (labels.org_id, old.request_id, attributes.reported_account, labels.key)
    at_ms = old.request_ms + old.occurred_offset_ms
    wanted = (
        select(old.fact_id, at_ms, old.request_digest, *(names if is_first_format else ()))
        .outerjoin(label_sets, labels.label_no == old.label_no)
        .outerjoin(attribute_sets, attributes.attribute_no == old.attribute_no)
        .where((old.request_digest != 0) | ((old.request_id != "") & (old.request_no == 0)))
        .order_by(old.request_no)
    )
    for page in tx.pages(wanted, 10 * _PAGE_SIZE):
        ids = id_runs.NewIds()
        for fact_id, ms, key, *name in page:
            if name:
                key = id_runs.request_key(*(name if key else name[:2]))
            ids.add(id_runs.REQUESTS, key, fact_id, ms)
        ids.store(tx)


def _old(tx: Transaction, name: str) -> Table:
    columns = inspect(tx.connection).get_columns(name)
    return Table(name, MetaData(), *(Column(each["name"], each["type"]) for each in columns))

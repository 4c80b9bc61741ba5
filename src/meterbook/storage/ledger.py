"""The ledger's entries, which are only ever appended, and the balances that they add up to."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from msgspec import UNSET, Struct, UnsetType
from sqlalchemy import ColumnElement, FromClause, Select, and_, func, select, tuple_

from meterbook.core.errors import Conflict
from meterbook.core.times import LAST_MS, to_datetime
from meterbook.storage.event_keys import hidden_id
from meterbook.storage.execution_rows import HAS_LABELS, is_current
from meterbook.storage.hints import HAS_GIVEN_ID, unindexed, unplanned
from meterbook.storage.labels import Filters, Values, holds, matching, on_labels, present, with_tags
from meterbook.storage.log.scan import Basis, Range
from meterbook.storage.narrow_filters import few_executions
from meterbook.storage.orgs import is_of
from meterbook.storage.row import KINDS, BookRow, Kind
from meterbook.storage.schema import balances, book_rows, bookings, label_sets
from meterbook.storage.transaction import Transaction

# An org and an account in it.
Account = tuple[str, str]

GENERATED_ID_PREFIX = "mb:"
_BALANCE_MICROS_MAX = 2**63 - 1


class Entry(NamedTuple):
    """A top-up or an adjustment has no execution: its `fact_id` is 0."""

    entry_no: int
    org_id: str
    kind: Kind
    account_id: str
    fact_id: int
    spend_delta_micros: int
    balance_delta_micros: int
    occurred_ms: int
    booked_ms: int
    given_id: str = ""
    reason: str = ""
    markup_micros: int = 0

    @property
    def cost_micros(self) -> int:
        """What it adds to the cost."""
        return self.spend_delta_micros - self.markup_micros


_row, _booking = book_rows.c, bookings.c
# An entry keeps the account that it was booked to. Its other labels are its execution's.
_payer, _state = label_sets.alias("payer"), book_rows.alias("state")
_IS_ENTRY = unplanned(_row.entry_no != 0)
_OF_PAYER = _payer.c.label_no == unindexed(_row.label_no)
_OF_STATE = and_(_state.c.fact_id == func.nullif(_row.fact_id, 0), is_current(_state))
# The outer join keeps the bookings as the outer loop. Other rows can lie between their ends.
_BY_BOOKING = bookings.outerjoin(
    book_rows,
    and_(
        _row.event_seq.between(_booking.first_seq, _booking.last_seq),
        unindexed(_row.org_no) == _booking.org_no,
        _row.booked_ms == _booking.booked_ms,
    ),
)
_OF_ENTRY = (
    *(_row.entry_no, _payer.c.org_id, _row.kind, _payer.c.account, _row.fact_id),
    *(_row.amount_micros, _row.request_ms, _row.booked_ms, _row.given_id, _row.reason),
    _row.markup_micros,
)


class EntryItem(Struct):
    entry_id: str
    org_id: str
    kind: Kind
    account_id: str
    event_id: str | None
    spend_delta_micros: int
    balance_delta_micros: int
    occurred_at: datetime
    booked_at: datetime
    reason: str
    cost_micros: int | UnsetType = UNSET


def entry_item(entry: Entry, event_id: str | None, with_cost: bool = True) -> EntryItem:
    return EntryItem(
        entry.given_id or f"{GENERATED_ID_PREFIX}{entry.entry_no}",
        entry.org_id,
        entry.kind,
        entry.account_id,
        event_id,
        entry.spend_delta_micros,
        entry.balance_delta_micros,
        to_datetime(entry.occurred_ms),
        to_datetime(entry.booked_ms),
        entry.reason,
        entry.cost_micros if with_cost else UNSET,
    )


def entries_by_fact(tx: Transaction, fact_ids: Collection[int]) -> dict[int, list[Entry]]:
    found: dict[int, list[Entry]] = {fact_id: [] for fact_id in fact_ids}
    if found:
        wanted = _entries(book_rows).where(tx.one_of(_row.fact_id, found))
        for entry in sorted(map(_entry_in, tx.rows(wanted))):
            found[entry.fact_id].append(entry)
    return found


def posted_after(tx: Transaction, at_ms: int) -> list[Entry]:
    """The top-ups and adjustments that were booked after a time, in every org."""
    wanted = _entries(book_rows).where(_row.fact_id == 0, _row.booked_ms > at_ms)
    return sorted(map(_entry_in, tx.rows(wanted)))


def entries_in_log(tx: Transaction, org_id: str, seqs: Range) -> list[tuple[int, Entry]]:
    """In order, each with its place in the log. Both ends of `seqs` are included."""
    wanted = _entries(book_rows).add_columns(_row.event_seq)
    wanted = wanted.where(_row.event_seq.between(*seqs), is_of(unindexed(_row.org_no), [org_id]))
    return sorted((row[-1], _entry_in(row)) for row in tx.rows(wanted))


def entry_with_id(tx: Transaction, org_id: str, entry_id: str) -> Entry | None:
    """By the id that it was given, even once erased, or by the one that is made of its number."""
    digits = entry_id.removeprefix(GENERATED_ID_PREFIX)
    if digits != entry_id and digits.isascii() and digits.isdigit() and len(digits) < 19:
        wanted = _numbered(org_id, int(digits))
    else:
        has_id = _row.given_id.in_([entry_id, hidden_id(org_id, entry_id)])
        given = (HAS_GIVEN_ID, is_of(_row.org_no, [org_id]), has_id)
        wanted = _entries(book_rows).where(*given)
    row = tx.row(wanted.limit(1))
    return _entry_in(row) if row else None


def entries_before(
    tx: Transaction,
    org_id: str,
    basis: Basis,
    start_ms: int,
    before: tuple[int, int],
    filters: Filters,
    kinds: Collection[Kind],
    limit: int,
    with_cost: bool,
) -> list[tuple[Entry, str | None]]:
    """Entries and their event ids, newest first. `before` is a time and an entry's number.

    Only `with_cost` are those given that change nothing but the cost.
    """
    within = (start_ms, before[0] + 1) if basis == "occurred" else (0, LAST_MS)
    of_execution = on_labels(filters)
    of_account = {"account": of_execution.pop("account")} if "account" in filters else {}
    few = few_executions(tx, org_id, of_execution, within)
    few = few_executions(tx, org_id, of_account, within) if few is None else few
    # The third of an index's columns rises with the entries' numbers, so it gives their order.
    source: FromClause = book_rows
    if basis == "occurred":
        its = _numbered(org_id, before[1]).with_only_columns(_row.request_no).limit(1)
        keys = [_row.org_no, _row.request_ms, _row.request_no]
        last = (before[0], (tx.value(its) or 0) if before[1] else 0)
    else:
        keys, last = [_row.org_no, _row.booked_ms, _row.entry_no], before
        if few is None:
            source, keys = _BY_BOOKING, list(bookings.primary_key.columns)
    org_no, at_ms, rising = (key if few is None else unindexed(key) for key in keys)
    statement = (
        _entries(source, with_state=True)
        .add_columns(_state.c.event_id)
        .where(is_of(org_no, [org_id]), at_ms >= start_ms, tuple_(at_ms, rising) <= last)
        .where(unplanned(tuple_(at_ms, _row.entry_no) < before), *matching(of_execution))
        .order_by(at_ms.desc(), rising.desc(), _row.entry_no.desc())
        .limit(limit)
    )
    if few is not None:
        statement = statement.where(tx.one_of(_row.fact_id, few))
    if of_execution:
        statement = statement.where(unplanned(_row.fact_id != 0))
    if of_account:
        statement = statement.where(unplanned(holds(_payer.c.account, of_account["account"])))
        statement = statement.where(*present(filters, "payer.account", "book_rows.request_ms"))
    if not with_cost:
        statement = statement.where(unplanned(_row.amount_micros != 0))
    if kinds:
        statement = statement.where(unplanned(_row.kind.in_([KINDS.index(k) for k in kinds])))
    return [(_entry_in(row), row[-1]) for row in tx.rows(statement)]


def postings(
    tx: Transaction, org_id: str, booked: Range, numbers: Range
) -> Iterator[tuple[str, Kind, int, int]]:
    """The top-ups and adjustments in a range of booking time: account, kind, time and amount.

    Only the entries after the first of `numbers`, and up to the second, are counted.
    """
    by = (label_sets.c.account, _row.kind, _row.booked_ms)
    summed = (
        select(*by, func.sum(_row.amount_micros))
        .outerjoin_from(book_rows, label_sets, HAS_LABELS)
        .where(_row.fact_id == 0, is_of(unindexed(_row.org_no), [org_id]))
        .where(_row.booked_ms >= booked[0], _row.booked_ms < booked[1])
        .where(_row.entry_no.between(numbers[0] + 1, numbers[1]))
        .group_by(*by)
    )
    return ((account, KINDS[kind], ms, -int(n)) for account, kind, ms, n in tx.each(summed))


def spend_before(tx: Transaction, org_id: str, end_ms: int, entry_no: int) -> int:
    """The spend that occurred before a time, and was booked up to an entry."""
    within = (is_of(_row.org_no, [org_id]), _row.request_ms < end_ms)
    return _spend(tx, *within, _row.entry_no <= entry_no)


def spend_booked_after(tx: Transaction, at_ms: int) -> int:
    """In every org."""
    first_seq = tx.value(select(func.min(_booking.first_seq)).where(_booking.booked_ms > at_ms))
    return _spend(tx, _row.event_seq >= first_seq, _row.booked_ms > at_ms) if first_seq else 0


def count_by_booking(tx: Transaction) -> int:
    is_spanned = _row.entry_no.between(_booking.first_entry_no, _booking.last_entry_no)
    return int(tx.value(select(func.count()).select_from(_BY_BOOKING).where(unplanned(is_spanned))))


def note_bookings(tx: Transaction, entries: Sequence[BookRow]) -> None:
    """They are in order, and they are all the entries of their projection events."""
    lasts = {(row.org_no, row.booked_ms): row for row in entries}
    firsts = {(row.org_no, row.booked_ms): row for row in reversed(entries)}
    spans = ((key, firsts[key], last) for key, last in lasts.items())
    rows = [(*key, a.entry_no, b.entry_no, a.event_seq, b.event_seq) for key, a, b in spans]
    tx.insert(bookings, rows)


def read_balances(tx: Transaction, accounts: Collection[Account]) -> dict[Account, int]:
    key = [balances.c.org_id, balances.c.account_id]
    return {row[:2]: row[2] for row in tx.rows(select(balances).where(tx.among(key, accounts)))}


def balances_in(
    tx: Transaction, org_id: str, *among: Values, after: str | None = None, limit: int | None = None
) -> list[tuple[str, int]]:
    """By account, of those that are in each of `among`."""
    account = balances.c.account_id
    wanted = [holds(account, values) for values in among]
    wanted += [] if after is None else [account > after]
    found = select(account, balances.c.balance_micros).where(balances.c.org_id == org_id, *wanted)
    return list(map(tuple, tx.rows(found.order_by(account).limit(limit))))


def add_to_balance(known: dict[Account, int], account: Account, micros: int) -> None:
    balance_micros = known.get(account, 0) + micros
    if abs(balance_micros) > _BALANCE_MICROS_MAX:
        raise Conflict("the account's balance would not fit in 64 bits")
    known[account] = balance_micros


def add_to_balances(tx: Transaction, changes: Mapping[Account, int]) -> None:
    """The caller holds the log's lock, which also guards the balances."""
    totals = read_balances(tx, changes) if changes else {}
    for account, micros in changes.items():
        add_to_balance(totals, account, micros)
    tx.replace(balances, [(*account, micros) for account, micros in totals.items()])


def balance_changes(tx: Transaction, org_id: str, after_seq: int) -> Iterator[tuple[str, int]]:
    """By account, since a projection event."""
    summed = (
        select(label_sets.c.account, func.sum(_row.amount_micros))
        .outerjoin_from(book_rows, label_sets, HAS_LABELS)
        .where(_row.event_seq > after_seq, is_of(unindexed(_row.org_no), [org_id]), _IS_ENTRY)
        .group_by(label_sets.c.account)
    )
    return ((account_id, -int(micros)) for account_id, micros in tx.rows(summed))


def last_top_up(tx: Transaction, org_id: str, account_id: str) -> int:
    """The number of the last entry that an admin posted in an account's favour, or 0."""
    own = and_(label_sets.c.org_id == org_id, label_sets.c.account == account_id)
    posted = select(func.max(_row.entry_no)).outerjoin_from(book_rows, label_sets, HAS_LABELS)
    return tx.value(posted.where(_row.fact_id == 0, _row.amount_micros < 0, unplanned(own))) or 0


def _entries(source: FromClause, with_state: bool = False) -> Select[*tuple[Any, ...]]:
    source = source.outerjoin(_payer, _OF_PAYER)
    if with_state:
        source = with_tags(source.outerjoin(_state, _OF_STATE), _state).outerjoin(
            label_sets, label_sets.c.label_no == unindexed(_state.c.label_no)
        )
    return select(*_OF_ENTRY).select_from(source).where(_IS_ENTRY)


def _numbered(org_id: str, entry_no: int) -> Select[*tuple[Any, ...]]:
    spans_it = (_booking.last_entry_no >= entry_no, _booking.first_entry_no <= entry_no)
    near = _entries(_BY_BOOKING).where(is_of(_booking.org_no, [org_id]), *spans_it)
    return near.where(unplanned(_row.entry_no == entry_no)).order_by(_booking.last_entry_no)


def _entry_in(row: Sequence[Any]) -> Entry:
    number, org_id, kind, account_id, fact_id, micros, *rest = row[: len(_OF_ENTRY)]
    spend_micros = micros if fact_id else 0
    return Entry(number, org_id, KINDS[kind], account_id, fact_id, spend_micros, -micros, *rest)


def _spend(tx: Transaction, *conditions: ColumnElement[bool]) -> int:
    of_usage = (_IS_ENTRY, unindexed(_row.fact_id) != 0)
    return int(tx.value(select(func.sum(_row.amount_micros)).where(*of_usage, *conditions)) or 0)

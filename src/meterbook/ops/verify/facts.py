"""Checks the raw events, the executions, the ledger and the balances against each other."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sqlalchemy import case, exists, func, or_, select, union_all

from meterbook.core.errors import MeterbookError
from meterbook.core.events.decoding import decode_checked
from meterbook.storage.event_keys import keys_of
from meterbook.storage.event_queue import is_unprojected, unprojected_among
from meterbook.storage.execution_rows import HAS_LABELS, IS_CURRENT, NET_MICROS
from meterbook.storage.interning import digest_of
from meterbook.storage.orgs import org_id_of
from meterbook.storage.raw_events import read_batches, stored_events
from meterbook.storage.row import KINDS
from meterbook.storage.schema import (
    attribute_sets,
    balances,
    book_rows,
    event_keys,
    failures,
    installation,
    label_sets,
    orgs,
    raw_archives,
    tag_sets,
    undone_events,
)
from meterbook.storage.transaction import Transaction

_NAMED_MAX = 100

_row = book_rows.c


def events_are_projected_once(tx: Transaction) -> Iterator[str]:
    unknown = failures.c.status.not_in(["retry", "dead_letter"])
    for failed in tx.each(select(failures).where(unknown)):
        name = f"{failed.org_id}/{failed.event_id}"
        yield f"events: {name} is neither projected, waiting nor a dead letter"

    keys = event_keys.c
    highest, executions = func.max(keys.revision), func.count(_row.fact_id)
    wrong = (
        select(func.min(keys.ods_id), executions, highest)
        .select_from(event_keys.outerjoin(book_rows, (_row.fact_id == keys.ods_id) & IS_CURRENT))
        .where(~is_unprojected(keys.ods_id))
        .group_by(keys.digest_high, keys.digest_low)
        .having(or_(executions != 1, func.max(_row.revision) != highest))
    )
    for page in tx.pages(wrong, _NAMED_MAX):
        names = _names_of(tx, [row[0] for row in page])
        for ods_id, count, revision in page:
            problem = f"has {count} executions" if count != 1 else f"lacks revision {revision}"
            yield f"events: {names[ods_id]} is marked projected but {problem}"

    is_undone = exists().where(undone_events.c.ods_id == _row.fact_id)
    standing = select(org_id_of(book_rows), _row.event_id, _row.fact_id)
    standing = standing.where(IS_CURRENT, ~is_undone)
    for page in tx.pages(standing):
        found = keys_of(tx, {row[:2] for row in page})
        unprojected = unprojected_among(tx, [row[2] for row in page])
        for org_id, event_id, fact_id in page:
            own = [key.ods_id for key in found.get((org_id, event_id), ())]
            if fact_id not in own or fact_id in unprojected:
                yield f"events: the execution {org_id}/{event_id} has no projected event"


def _names_of(tx: Transaction, ods_ids: list[int]) -> dict[int, str]:
    names = {ods_id: f"the event number {ods_id}" for ods_id in ods_ids}
    with suppress(MeterbookError, ValueError):
        for ods_id, json in stored_events(tx, ods_ids).items():
            event = decode_checked(json)
            names[ods_id] = f"{event.org_id}/{event.event_id}"
    return names


def raw_events_match_keys(tx: Transaction) -> Iterator[str]:
    kept, unchecked = 0, dict[int, str]()
    for batch in read_batches(tx):
        kept += batch.count_stored
        if len(batch.events) != batch.count_stored:
            yield f"events: the batch of raw events from number {batch.first_ods_id} is damaged"
        unchecked |= batch.events
        if len(unchecked) >= 2_000 or sum(map(len, batch.events.values())) > 2**18:
            yield from _without_keys(tx, unchecked)
            unchecked = {}
    yield from _without_keys(tx, unchecked)

    standing, undone = (
        tx.value(select(func.count()).select_from(table)) for table in (event_keys, undone_events)
    )
    archived = tx.value(select(func.coalesce(func.sum(raw_archives.c.events), 0)))
    deleted = tx.value(select(installation.c.deleted_events))
    if (known := standing + undone - deleted) != kept + archived:
        yield f"events: {known} were stored, but {kept + archived} are there or archived"


def _without_keys(tx: Transaction, raws: dict[int, str]) -> Iterator[str]:
    undone = tx.values(select(undone_events).where(tx.one_of(undone_events.c.ods_id, raws)))
    names = {}
    for ods_id in sorted(raws.keys() - undone):
        try:
            event = decode_checked(raws[ods_id])
            names[ods_id] = event.org_id, event.event_id, event.revision or 0
        except ValueError:
            yield f"events: the raw event number {ods_id} cannot be read"
    found = keys_of(tx, {name[:2] for name in names.values()})
    for ods_id, name in names.items():
        if (name[2], ods_id) not in [key[2:4] for key in found.get(name[:2], ())]:
            yield f"events: {name[0]}/{name[1]} has no key, so a copy of it would be stored again"


def entries_equal_net_spend(tx: Transaction) -> Iterator[str]:
    entries, payer = book_rows.alias(), label_sets.alias()

    def total(*conditions: Any, of: Any = entries.c.amount_micros) -> Any:
        summed = select(func.coalesce(func.sum(of), 0))
        own = (entries.c.fact_id == _row.fact_id, entries.c.entry_no != 0)
        return summed.where(*own, *conditions).correlate(book_rows, label_sets).scalar_subquery()

    account = select(payer.c.account).where(payer.c.label_no == entries.c.label_no)
    on_account = total(account.correlate(entries).scalar_subquery() == label_sets.c.account)
    wrong = (
        select(label_sets.c.org_id, _row.event_id, total(), on_account, NET_MICROS)
        .outerjoin_from(book_rows, label_sets, HAS_LABELS)
        .where(IS_CURRENT, or_(total() != NET_MICROS, on_account != NET_MICROS))
    )
    for org_id, event_id, booked, on_its_account, net in tx.each(wrong):
        yield (
            f"ledger: the entries of {org_id}/{event_id} add up to {booked} micros "
            f"({on_its_account} on its account), but its net spend is {net}"
        )

    cost = case((_row.exclusion == "", _row.amount_micros - _row.markup_micros), else_=0)
    booked_cost = total(of=entries.c.amount_micros - entries.c.markup_micros)
    named = select(org_id_of(book_rows), _row.event_id).where(IS_CURRENT, booked_cost != cost)
    for org_id, event_id in tx.each(named):
        yield f"ledger: the entries of {org_id}/{event_id} do not add up to its cost"

    is_posted = _row.kind.in_([KINDS.index("topup"), KINDS.index("adjustment")])
    has_execution = exists().where(entries.c.fact_id == _row.fact_id, entries.c.is_current != 0)
    named = select(org_id_of(book_rows), _row.entry_no).where(_row.entry_no != 0)
    for org_id, entry_no in tx.each(named.where(is_posted == has_execution)):
        yield f"ledger: entry {entry_no} of {org_id} has no execution, or the wrong kind"


def balances_equal_entries(tx: Transaction) -> Iterator[str]:
    booked = select(label_sets.c.org_id, label_sets.c.account, _row.amount_micros)
    booked = booked.outerjoin_from(book_rows, label_sets, HAS_LABELS).where(_row.entry_no != 0)
    both = union_all(select(balances), booked).subquery()
    gap, account = func.sum(both.c.balance_micros), (both.c.org_id, both.c.account_id)
    wrong = select(*account, gap).group_by(*account).having(gap != 0)
    for org_id, account_id, micros in tx.each(wrong):
        yield f"balance: {org_id}/{account_id!r} differs from its entries by {micros} micros"


def labels_are_whole(tx: Transaction) -> Iterator[str]:
    for table in (label_sets, attribute_sets, tag_sets):
        if changed := sum(digest_of(row[2:]) != row.digest[:32] for row in tx.each(select(table))):
            yield f"labels: {changed} rows of {table.name} have been changed"
    for table in (orgs, label_sets, attribute_sets, tag_sets):
        number = book_rows.c[table.columns[0].name]
        is_lost = (number != 0) & ~exists().where(table.columns[0] == number)
        if lost := tx.value(select(func.count()).select_from(book_rows).where(is_lost)):
            yield f"labels: {lost} rows of book_rows name a row that {table.name} lacks"

"""Checks the raw events, the executions, the ledger and the balances against each other."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import and_, exists, func, or_, select, union_all

from meterbook.storage.execution_rows import HAS_LABELS, IS_FIRST_REVISION, NET_MICROS
from meterbook.storage.orgs import org_id_of
from meterbook.storage.raw_batches import unreadable_batches
from meterbook.storage.schema import (
    balances,
    event_keys,
    facts,
    label_sets,
    ledger,
    ods,
    raw_archives,
    undone_events,
)
from meterbook.storage.transaction import Transaction


def events_are_projected_once(tx: Transaction) -> Iterator[str]:
    unknown = ods.c.dwd_status.not_in(["pending", "retry", "projected", "dead_letter"])
    for org_id, event_id in tx.each(select(ods.c.org_id, ods.c.event_id).where(unknown)):
        yield f"events: {org_id}/{event_id} is neither projected, waiting nor a dead letter"

    keys, status = event_keys.c, func.coalesce(ods.c.dwd_status, "projected")
    stored = event_keys.outerjoin(ods, ods.c.ods_id == keys.ods_id)
    highest, executions = func.max(keys.revision), func.count(facts.c.fact_id)
    of_fact = (keys.org_id == org_id_of(facts), keys.event_id == facts.c.event_id)
    wrong = (
        select(keys.org_id, keys.event_id, executions, highest)
        .select_from(stored.outerjoin(facts, facts.c.fact_id == keys.ods_id))
        .where(status == "projected")
        .group_by(keys.org_id, keys.event_id)
        .having(or_(executions != 1, func.max(facts.c.revision) != highest))
    )
    for org_id, event_id, count, revision in tx.each(wrong):
        problem = f"has {count} executions" if count != 1 else f"lacks revision {revision}"
        yield f"events: {org_id}/{event_id} is marked projected but {problem}"

    source = select(keys.ods_id).select_from(stored).where(*of_fact, status == "projected")
    is_undone = exists().where(undone_events.c.ods_id == facts.c.fact_id)
    orphans = ~source.where(IS_FIRST_REVISION).exists() & ~is_undone
    for org_id, event_id in tx.each(select(org_id_of(facts), facts.c.event_id).where(orphans)):
        yield f"events: the execution {org_id}/{event_id} has no projected event"


def raw_events_match_keys(tx: Transaction) -> Iterator[str]:
    keys, archives = event_keys.c, raw_archives.c
    is_undone = exists().where(undone_events.c.ods_id == ods.c.ods_id)
    has_key = exists().where(*(keys[n] == ods.c[n] for n in ("org_id", "event_id", "revision")))
    for org_id, event_id in tx.each(
        select(ods.c.org_id, ods.c.event_id).where(~has_key, ~is_undone)
    ):
        yield f"events: {org_id}/{event_id} has no key, so a copy of it would be stored again"
    for batch_no in unreadable_batches(tx):
        yield f"events: the batch of raw events from number {batch_no} is missing or damaged"
    tables = (event_keys, undone_events, ods)
    standing, undone, kept = (tx.value(select(func.count()).select_from(t)) for t in tables)
    known = standing + undone
    archived = tx.value(select(func.coalesce(func.sum(archives.events), 0)))
    if known != kept + archived:
        yield f"events: {known} were stored, but {kept + archived} are there or archived"


def entries_equal_net_spend(tx: Transaction) -> Iterator[str]:
    def total(*conditions: Any) -> Any:
        summed = select(func.coalesce(func.sum(ledger.c.spend_delta_micros), 0))
        return summed.where(ledger.c.fact_id == facts.c.fact_id, *conditions).scalar_subquery()

    on_account = total(ledger.c.account_id == label_sets.c.account)
    wrong = (
        select(org_id_of(facts), facts.c.event_id, total(), on_account, NET_MICROS)
        .outerjoin_from(facts, label_sets, HAS_LABELS)
        .where(or_(total() != NET_MICROS, on_account != NET_MICROS))
    )
    for org_id, event_id, booked, on_its_account, net in tx.each(wrong):
        yield (
            f"ledger: the entries of {org_id}/{event_id} add up to {booked} micros "
            f"({on_its_account} on its account), but its net spend is {net}"
        )

    is_usage = ledger.c.kind.not_in(["topup", "adjustment"])
    unsound = or_(
        and_(is_usage, ledger.c.balance_delta_micros != -ledger.c.spend_delta_micros),
        and_(is_usage, ~exists().where(facts.c.fact_id == ledger.c.fact_id)),
        and_(~is_usage, ledger.c.spend_delta_micros != 0),
    )
    for org_id, entry_no in tx.each(select(org_id_of(ledger), ledger.c.entry_no).where(unsound)):
        yield f"ledger: entry {entry_no} of {org_id} has no execution, or the wrong deltas"


def balances_equal_entries(tx: Transaction) -> Iterator[str]:
    both = union_all(
        select(balances),
        select(org_id_of(ledger), ledger.c.account_id, -ledger.c.balance_delta_micros),
    ).subquery()
    gap, account = func.sum(both.c.balance_micros), (both.c.org_id, both.c.account_id)
    wrong = select(*account, gap).group_by(*account).having(gap != 0)
    for org_id, account_id, micros in tx.each(wrong):
        yield f"balance: {org_id}/{account_id!r} differs from its entries by {micros} micros"

"""The largest tables name an org by number, as its id would be in every row of every index."""

from collections.abc import Collection, Sequence
from functools import cache

from sqlalchemy import ColumnElement, FromClause, func, select

from meterbook.storage.schema import orgs
from meterbook.storage.transaction import Transaction


def all_org_ids(tx: Transaction, only: str | None = None) -> tuple[str, ...]:
    listed = select(orgs.c.org_id).order_by(orgs.c.org_id)
    return tuple(tx.values(listed.where(orgs.c.org_id == only) if only else listed))


def is_of(org_no: ColumnElement[int], org_ids: Sequence[str]) -> ColumnElement[bool]:
    numbers = select(orgs.c.org_no).correlate(None)
    if len(org_ids) == 1:  # so that an index also gives the order
        return org_no == numbers.where(orgs.c.org_id == org_ids[0]).scalar_subquery()
    return org_no.in_(numbers.where(orgs.c.org_id.in_(org_ids)))


@cache
def org_id_of(table: FromClause) -> ColumnElement[str]:
    named = select(orgs.c.org_id).where(orgs.c.org_no == table.c.org_no).correlate(table)
    return named.label("org_id")


def number_orgs(tx: Transaction, org_ids: Collection[str]) -> dict[str, int]:
    """Gives new ones their numbers. The caller holds the log's lock."""
    stored = select(orgs.c.org_id, orgs.c.org_no).where(tx.one_of(orgs.c.org_id, org_ids))
    numbers = dict(map(tuple, tx.rows(stored)))
    if new := sorted(set(org_ids) - numbers.keys()):
        numbered = list(enumerate(new, (tx.value(select(func.max(orgs.c.org_no))) or 0) + 1))
        tx.insert(orgs, numbered)
        numbers.update((org_id, org_no) for org_no, org_id in numbered)
    return numbers

"""Checks the orgs, labels and attributes that other rows name by number."""

from collections.abc import Iterator

from sqlalchemy import exists, func, select

from meterbook.storage.interning import digest_of
from meterbook.storage.schema import attribute_sets, facts, label_sets, ledger, log, orgs, tag_sets
from meterbook.storage.transaction import Transaction

_NAMED_BY_NUMBER = (
    (facts, orgs),
    (facts, label_sets),
    (facts, attribute_sets),
    (ledger, orgs),
    (log, orgs),
    (log, label_sets),
    (facts, tag_sets),
    (log, tag_sets),
)


def labels_are_whole(tx: Transaction) -> Iterator[str]:
    for table in (label_sets, attribute_sets, tag_sets):
        if changed := sum(digest_of(row[2:]) != row.digest for row in tx.each(select(table))):
            yield f"labels: {changed} rows of {table.name} have been changed"
    for user, table in _NAMED_BY_NUMBER:
        number = table.columns[0]
        is_lost = ~exists().where(number == user.c[number.name])
        if lost := tx.value(select(func.count()).select_from(user).where(is_lost)):
            yield f"labels: {lost} rows of {user.name} name a row that {table.name} lacks"

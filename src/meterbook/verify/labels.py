"""Checks the labels and the rulings that executions and lines of the log name by number."""

from collections.abc import Iterator

from sqlalchemy import exists, func, select

from meterbook.db.interning import digest_of
from meterbook.db.schema import facts, label_sets, log, rulings
from meterbook.db.transaction import Transaction


def labels_are_whole(tx: Transaction) -> Iterator[str]:
    for table in (label_sets, rulings):
        if changed := sum(digest_of(row[2:]) != row.digest for row in tx.each(select(table))):
            yield f"labels: {changed} rows of {table.name} have been changed"
    for user, table in ((facts, label_sets), (facts, rulings), (log, label_sets)):
        number = table.columns[0]
        is_lost = ~exists().where(number == user.c[number.name])
        if lost := tx.value(select(func.count()).select_from(user).where(is_lost)):
            yield f"labels: {lost} rows of {user.name} name a row that {table.name} lacks"

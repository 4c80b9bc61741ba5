"""Checks the orgs, labels and attributes that other rows name by number."""

from collections.abc import Iterator

from sqlalchemy import exists, func, select

from meterbook.storage.interning import digest_of
from meterbook.storage.schema import attribute_sets, book_rows, label_sets, orgs, tag_sets
from meterbook.storage.transaction import Transaction


def labels_are_whole(tx: Transaction) -> Iterator[str]:
    for table in (label_sets, attribute_sets, tag_sets):
        if changed := sum(digest_of(row[2:]) != row.digest[:32] for row in tx.each(select(table))):
            yield f"labels: {changed} rows of {table.name} have been changed"
    for table in (orgs, label_sets, attribute_sets, tag_sets):
        number = book_rows.c[table.columns[0].name]
        is_lost = (number != 0) & ~exists().where(table.columns[0] == number)
        if lost := tx.value(select(func.count()).select_from(book_rows).where(is_lost)):
            yield f"labels: {lost} rows of book_rows name a row that {table.name} lacks"

"""Tables that store each distinct row once, under a small number that other rows hold."""

from collections.abc import Collection
from hashlib import blake2b

import msgspec
from sqlalchemy import Table, func, select

from meterbook.storage.transaction import Row, Transaction

_encode = msgspec.json.Encoder().encode


def intern(tx: Transaction, table: Table, rows: Collection[Row]) -> dict[Row, int]:
    """The number of each row, which is stored if it is new. The caller holds the log's lock."""
    if not rows:
        return {}
    number, digest = table.columns[0], table.c.digest
    # The values themselves can be too long for a PostgreSQL index.
    digests = {row: digest_of(row) for row in rows}
    stored = select(digest, number).where(tx.one_of(digest, digests.values()))
    numbers: dict[str, int] = dict(map(tuple, tx.rows(stored)))
    if new := [(text, *row) for row, text in digests.items() if text not in numbers]:
        first = (tx.value(select(func.max(number))) or 0) + 1
        tx.insert(table, [(n, *row) for n, row in enumerate(new, first)])
        numbers.update((row[0], n) for n, row in enumerate(new, first))
    return {row: numbers[text] for row, text in digests.items()}


def digest_of(row: Row) -> str:
    return blake2b(_encode(row), digest_size=16).hexdigest()

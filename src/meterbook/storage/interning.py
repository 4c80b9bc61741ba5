"""Tables that store each distinct row once, under a small number that other rows hold."""

from collections.abc import Collection
from hashlib import blake2b

import msgspec
from sqlalchemy import Table, func, select

from meterbook.storage.transaction import Row, Transaction

_encode = msgspec.json.Encoder().encode


class Interned:
    def __init__(self, table: Table) -> None:
        self._table = table
        self.numbers: dict[Row, int] = {}
        # The rows with no number yet, by digest. The values can be too long for a PostgreSQL index.
        self._missing: dict[str, Row] = {}

    def find(self, tx: Transaction, rows: Collection[Row]) -> None:
        self._missing |= {digest_of(row): row for row in rows}
        if self._missing:
            number, digest = self._table.columns[0], self._table.c.digest
            for text, found in tx.rows(
                select(digest, number).where(tx.one_of(digest, self._missing))
            ):
                self.numbers[self._missing.pop(text)] = found

    def complete(self, tx: Transaction) -> None:
        """Store the rows that are still missing. The caller holds the log's lock."""
        self.find(tx, ())
        if self._missing:
            first = (tx.value(select(func.max(self._table.columns[0]))) or 0) + 1
            new = list(enumerate(self._missing.items(), first))
            tx.insert(self._table, [(number, text, *row) for number, (text, row) in new])
            self.numbers.update((row, number) for number, (_, row) in new)
            self._missing = {}


def digest_of(row: Row) -> str:
    return blake2b(_encode(row), digest_size=16).hexdigest()

"""The numbers by which rows name their org, labels, tags and attributes.

Each distinct set is stored once. Most are there already, and are found before the log's lock is
taken. The rest are stored under it.
"""

from collections.abc import Iterable

from sqlalchemy import Table, func, select

from meterbook.storage.interning import digest_of
from meterbook.storage.orgs import number_orgs
from meterbook.storage.overflow import admit_values, needing_admission
from meterbook.storage.schema import attribute_sets, label_sets, tag_sets
from meterbook.storage.transaction import Row, Transaction


class Sets:
    """The sets of one table that some rows use. Until they are stored, each has only a place."""

    def __init__(self, table: Table, numbered_0: Row | None = None) -> None:
        self._table = table
        self.places: dict[Row, int] = {} if numbered_0 is None else {numbered_0: 0}
        self._numbers = dict.fromkeys(self.places.values(), 0)
        # By digest, since the values can be too long for a PostgreSQL index.
        self._missing: dict[str, Row] = {}

    def place_of(self, values: Row) -> int:
        return self.places.setdefault(values, len(self.places))

    def find(self, tx: Transaction) -> None:
        self._missing = {digest_of(v): v for v, n in self.places.items() if n not in self._numbers}
        self._find_missing(tx)

    def complete(self, tx: Transaction) -> list[int]:
        """The number for each place. The caller holds the log's lock."""
        self._find_missing(tx)
        if self._missing:
            first = (tx.value(select(func.max(self._table.columns[0]))) or 0) + 1
            new = list(enumerate(self._missing.items(), first))
            tx.insert(self._table, [(number, text, *values) for number, (text, values) in new])
            self._numbers.update((self.places[values], number) for number, (_, values) in new)
            self._missing = {}
        return [self._numbers[place] for place in range(len(self.places))]

    def _find_missing(self, tx: Transaction) -> None:
        if self._missing:
            number, digest = self._table.columns[0], self._table.c.digest
            for text, found in tx.rows(
                select(digest, number).where(tx.one_of(digest, self._missing))
            ):
                self._numbers[self.places[self._missing.pop(text)]] = found


class Numbering:
    def __init__(self) -> None:
        """A set of labels begins with its org."""
        self.labels, self.tags = Sets(label_sets), Sets(tag_sets, ("", ""))
        self.attributes = Sets(attribute_sets, ())
        self._unadmitted: list[Row] = []

    def find(self, tx: Transaction, of_lines: Iterable[int] = ()) -> None:
        """Only the labels of lines, which are given by place, take up the rollups' room."""
        for sets in (self.labels, self.tags, self.attributes):
            sets.find(tx)
        labels = list(self.labels.places)
        self._unadmitted = needing_admission(tx, [labels[place] for place in of_lines])

    def complete_labels(self, tx: Transaction) -> list[tuple[int, int]]:
        """For each place, the numbers of its org and of its labels. The caller holds the lock."""
        admit_values(tx, self._unadmitted)
        org_nos = number_orgs(tx, {labels[0] for labels in self.labels.places})
        numbered = zip(self.labels.places, self.labels.complete(tx), strict=True)
        return [(org_nos[labels[0]], number) for labels, number in numbered]

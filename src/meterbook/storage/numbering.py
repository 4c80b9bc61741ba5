"""The numbers by which rows name their org, labels, tags and attributes.

Most are stored already, and are found before the log's lock is taken. The rest are stored under it.
"""

from collections.abc import Collection, Iterable

from meterbook.core.dimensions import TAG_LABELS
from meterbook.storage.interning import Interned
from meterbook.storage.orgs import find_orgs, number_orgs
from meterbook.storage.overflow import admit_values, needing_admission
from meterbook.storage.schema import attribute_sets, label_sets, tag_sets
from meterbook.storage.transaction import Row, Transaction

_TAGS_AT = -len(TAG_LABELS)
_NO_TAGS = ("",) * len(TAG_LABELS)


class Numbering:
    """A row of labels is an org, its `LABELS` and its `TAG_LABELS`."""

    def __init__(self) -> None:
        self._labels, self._tags = Interned(label_sets), Interned(tag_sets)
        self.attributes = Interned(attribute_sets)
        self.org_nos: dict[str, int] = {}
        # Once complete: for each row of labels, the numbers of its org, its labels and its tags.
        self.numbers: dict[Row, tuple[int, int, int]] = {}
        self._parts: dict[Row, tuple[Row, Row]] = {}
        self._org_ids: set[str] = set()
        self._unadmitted: list[Row] = []

    def find(
        self,
        tx: Transaction,
        of_lines: Iterable[Row],
        others: Iterable[Row] = (),
        attributes: Collection[Row] = (),
    ) -> None:
        parts = self._parts = {row: _parts_of(row) for row in dict.fromkeys(of_lines)}
        counted = dict.fromkeys([own for own, _ in parts.values()])
        unlogged = {row: _parts_of(row) for row in others if row not in parts}
        labels = counted | dict.fromkeys([own for own, _ in unlogged.values()])
        parts |= unlogged
        self._labels.find(tx, labels)
        self._tags.find(tx, dict.fromkeys([tags for _, tags in parts.values() if tags != _NO_TAGS]))
        self.attributes.find(tx, attributes)
        self._unadmitted = needing_admission(tx, counted)
        self._org_ids = {row[0] for row in labels}
        self.org_nos = find_orgs(tx, self._org_ids)

    def complete(self, tx: Transaction) -> None:
        """The caller holds the log's lock."""
        for table in (self._labels, self._tags, self.attributes):
            table.complete(tx)
        admit_values(tx, self._unadmitted)
        if len(self.org_nos) < len(self._org_ids):
            self.org_nos = number_orgs(tx, self._org_ids)
        labels, tags = self._labels.numbers, self._tags.numbers
        self.numbers = {
            row: (self.org_nos[row[0]], labels[own], tags.get(own_tags, 0))
            for row, (own, own_tags) in self._parts.items()
        }


def _parts_of(row: Row) -> tuple[Row, Row]:
    return row[:_TAGS_AT], row[_TAGS_AT:]

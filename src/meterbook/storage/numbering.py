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
        self._org_ids: set[str] = set()
        self._unadmitted: list[Row] = []

    def find(
        self,
        tx: Transaction,
        of_lines: Iterable[Row],
        others: Iterable[Row] = (),
        attributes: Collection[Row] = (),
    ) -> None:
        logged = dict.fromkeys(of_lines)
        rows, counted = (
            logged | dict.fromkeys(others),
            dict.fromkeys([row[:_TAGS_AT] for row in logged]),
        )
        labels = (
            counted if len(rows) == len(logged) else dict.fromkeys([row[:_TAGS_AT] for row in rows])
        )
        self._labels.find(tx, labels)
        self._tags.find(
            tx, dict.fromkeys([tags for row in rows if (tags := row[_TAGS_AT:]) != _NO_TAGS])
        )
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

    def of(self, labels: Row) -> tuple[int, int, int]:
        """The numbers of the org, the labels and the tags."""
        tag_no = self._tags.numbers.get(labels[_TAGS_AT:], 0)
        return self.org_nos[labels[0]], self._labels.numbers[labels[:_TAGS_AT]], tag_no

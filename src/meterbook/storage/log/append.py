"""Appends lines to the log."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from meterbook.storage.labels import Numbers, number_labels
from meterbook.storage.log.head import Head
from meterbook.storage.overflow import admit_values
from meterbook.storage.schema import log
from meterbook.storage.transaction import Row, Transaction

FORMAT_VERSION = 1

# As a booking time, it stands for the time at which the line is stored.
NOW = -1


class Line(NamedTuple):
    # The log's columns that come before `booked_ms`.
    start: Row
    booked_ms: int
    # An org, and then its value for each of `LABELS` and `TAG_LABELS`.
    labels: Row
    measures: Row


def append_lines(
    tx: Transaction,
    head: Head,
    lines: Sequence[Line],
    org_nos: Mapping[str, int],
    known: Mapping[Row, Numbers],
) -> None:
    """The caller holds the log's lock. `known` has the numbers of any labels that it has stored."""
    if not lines:
        return
    for bit, column in enumerate(zip(*(line.measures for line in lines), strict=True)):
        head.measures_used |= any(column) << bit
    given = dict.fromkeys([line.labels for line in lines])
    admit_values(tx, given)
    numbers = {**number_labels(tx, [each for each in given if each not in known]), **known}
    tx.insert(
        log,
        [
            (
                *start,
                head.booked_ms if ms == NOW else ms,
                org_nos[labels[0]],
                label_no,
                *measures,
                tag_no,
            )
            for start, ms, labels, measures in lines
            for label_no, tag_no in [numbers[labels]]
        ],
    )

"""Appends lines to the log."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from meterbook.storage.interning import intern
from meterbook.storage.log.head import Head
from meterbook.storage.overflow import admit_values
from meterbook.storage.schema import label_sets, log
from meterbook.storage.transaction import Row, Transaction

FORMAT_VERSION = 1

# As a booking time, it stands for the time at which the line is stored.
NOW = -1


class Line(NamedTuple):
    # The log's columns that come before `booked_ms`.
    start: Row
    booked_ms: int
    # An org, and then its value for each of `LABELS`.
    labels: Row
    measures: Row


def append_lines(
    tx: Transaction,
    head: Head,
    lines: Sequence[Line],
    org_nos: Mapping[str, int],
    known: Mapping[Row, int],
) -> None:
    """The caller holds the log's lock. `known` has the numbers of any labels that it has stored."""
    if not lines:
        return
    for bit, column in enumerate(zip(*(line.measures for line in lines), strict=True)):
        head.measures_used |= any(column) << bit
    given = dict.fromkeys([line.labels for line in lines])
    admit_values(tx, given)
    label_nos = {**intern(tx, label_sets, [each for each in given if each not in known]), **known}
    numbers = {labels: (org_nos[labels[0]], label_nos[labels]) for labels in given}
    tx.insert(
        log,
        [
            (*start, head.booked_ms if ms == NOW else ms, *numbers[labels], *measures)
            for start, ms, labels, measures in lines
        ],
    )

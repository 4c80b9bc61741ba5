"""Appends lines to the log."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from meterbook.core.measures import MEASURES
from meterbook.storage.log.head import Head
from meterbook.storage.numbering import Numbering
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


def note_measures(head: Head, lines: Sequence[Line]) -> None:
    columns = zip(*(line.measures for line in lines), strict=True)
    head.use_measures(compress(MEASURES, map(any, columns)))


def append_lines(tx: Transaction, lines: Sequence[Line], numbering: Numbering, now_ms: int) -> None:
    """The caller holds the log's lock, or has taken these lines' numbers under it."""
    rows = [
        (*start, now_ms if ms == NOW else ms, org_no, label_no, *measures, tag_no)
        for start, ms, labels, measures in lines
        for org_no, label_no, tag_no in [numbering.numbers[labels]]
    ]
    tx.insert(log, rows)

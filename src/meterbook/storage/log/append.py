"""Appends lines to the log, bounding the values that each free-text dimension takes."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from sqlalchemy import func, select

from meterbook.core.dimensions import BOUNDED, LABELS
from meterbook.storage.interning import intern
from meterbook.storage.log.head import Head
from meterbook.storage.schema import dimension_values, label_sets, log
from meterbook.storage.transaction import Row, Transaction

FORMAT_VERSION = 1
DISTINCT_VALUES_MAX = 10_000
OTHER = "(other)"

# As a booking time, it stands for the time at which the line is stored.
NOW = -1

_FREE_TEXT = {name: 1 + LABELS.index(name) for name in BOUNDED}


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
    refused = _admit_values(tx, given)
    logged = {labels: _with_other(labels, refused) if refused else labels for labels in given}
    others = intern(tx, label_sets, [labels for labels in logged.values() if labels not in known])
    numbers = {
        labels: (org_nos[labels[0]], known.get(kept) or others[kept])
        for labels, kept in logged.items()
    }
    tx.insert(
        log,
        [
            (*start, head.booked_ms if ms == NOW else ms, *numbers[labels], *measures)
            for start, ms, labels, measures in lines
        ],
    )


def _admit_values(tx: Transaction, given: Collection[Row]) -> set[Row]:
    """Record new values in the order seen, and return those for which there is no room.

    A value is admitted or refused for good, so a line that is taken back later lands where the
    first one did.
    """
    seen = [
        (org_id, name, value)
        for name, place in _FREE_TEXT.items()
        for org_id, value in dict.fromkeys([(labels[0], labels[place]) for labels in given])
        if value
    ]
    columns = list(dimension_values.columns)
    known = set(map(tuple, tx.rows(select(*columns).where(tx.among(columns, seen)))))
    new = [key for key in seen if key not in known]
    if not new:
        return set()
    growing = tx.among(columns[:2], {key[:2] for key in new})
    counted = tx.rows(select(*columns[:2], func.count()).where(growing).group_by(*columns[:2]))
    counts = Counter({row[:2]: row[2] for row in counted})
    admitted = []
    for key in new:
        if counts[key[:2]] < DISTINCT_VALUES_MAX:
            counts[key[:2]] += 1
            admitted.append(key)
    tx.insert(dimension_values, admitted)
    return set(new).difference(admitted)


def _with_other(labels: Row, refused: set[Row]) -> Row:
    values = list(labels)
    for name, place in _FREE_TEXT.items():
        if (labels[0], name, labels[place]) in refused:
            values[place] = OTHER
    return tuple(values)

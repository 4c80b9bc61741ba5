"""Appends lines to the log, bounding the values that each free-text dimension takes."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import func, select

from meterbook.db.schema import dimension_values, log, orgs
from meterbook.db.transaction import Row, Transaction
from meterbook.dimensions import FREE_TEXT_DIMENSIONS

FORMAT_VERSION = 1
DISTINCT_VALUES_MAX = 10_000
OTHER = "(other)"

_ORG = log.columns.keys().index("org_id")
_FREE_TEXT = {name: log.columns.keys().index(name) for name in FREE_TEXT_DIMENSIONS}


def append_lines(tx: Transaction, lines: Sequence[Row]) -> None:
    """The caller holds the log's lock."""
    if not lines:
        return
    if refused := _admit_values(tx, lines):
        lines = [_with_other(line, refused) for line in lines]
    tx.insert_new(orgs, list({(line[_ORG],) for line in lines}))
    tx.insert(log, lines)


def _admit_values(tx: Transaction, lines: Sequence[Row]) -> set[Row]:
    """Record new values in the order seen, and return those for which there is no room.

    A value is admitted or refused for good, so a line that is taken back later lands where the
    first one did.
    """
    seen = [
        (org_id, name, value)
        for name, place in _FREE_TEXT.items()
        for org_id, value in dict.fromkeys([(line[_ORG], line[place]) for line in lines])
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


def _with_other(line: Row, refused: set[Row]) -> Row:
    values = list(line)
    for name, place in _FREE_TEXT.items():
        if (line[_ORG], name, line[place]) in refused:
            values[place] = OTHER
    return tuple(values)

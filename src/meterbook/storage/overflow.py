"""Limits how many values of a bounded dimension the rollups keep apart.

The first values that an org uses are admitted for good. Rollups and breakdowns count all later
ones as `(other)`. The log keeps every value, so a filter on such a value is answered from there.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from sqlalchemy import func, select

from meterbook.core.dimensions import BOUNDED, LABELS
from meterbook.storage.labels import AllBut, Filters, Values, on_labels
from meterbook.storage.schema import dimension_values
from meterbook.storage.transaction import Row, Transaction

DISTINCT_VALUES_MAX = 10_000
OTHER = "(other)"

_COLUMNS = list(dimension_values.columns)
_stored = dimension_values.c


def needing_admission(tx: Transaction, labels: Collection[Row]) -> list[Row]:
    """The values in some rows of labels that have not been admitted, in the order seen."""
    return _not_admitted(tx, _values_in(labels, LABELS))


def admit_values(tx: Transaction, values: list[Row]) -> None:
    """Admit new values in the order seen, while there is room. The caller holds the log's lock."""
    if not (new := _not_admitted(tx, values)):
        return
    pair = _COLUMNS[:2]
    counted = select(*pair, func.count()).where(tx.among(pair, {key[:2] for key in new}))
    counts = Counter({row[:2]: row[2] for row in tx.rows(counted.group_by(*pair))})
    admitted = []
    for key in new:
        if counts[key[:2]] < DISTINCT_VALUES_MAX:
            counts[key[:2]] += 1
            admitted.append(key)
    tx.insert(dimension_values, admitted)


def with_other(
    tx: Transaction, rows: list[Row], names: Sequence[str], asked_for: Filters | None = None
) -> list[Row]:
    """The rows, with `(other)` in place of each value that was not admitted.

    A row is an org, a value for each of `names`, and then anything else. A dimension keeps its
    values if the filters `asked_for` list them.
    """
    listed = {name for name, values in (asked_for or {}).items() if not isinstance(values, AllBut)}
    names = [name if name in BOUNDED and name not in listed else "" for name in names]
    if not (overflowed := set(_not_admitted(tx, _values_in(rows, names)))):
        return rows

    def bounded(row: Row) -> Row:
        values = zip(names, row[1:], strict=False)
        kept = [OTHER if (row[0], name, value) in overflowed else value for name, value in values]
        return row[0], *kept, *row[1 + len(names) :]

    return list(map(bounded, rows))


def resolve_other(tx: Transaction, org_id: str, filters: Mapping[str, Values]) -> dict[str, Values]:
    """Make a filter on `(other)` match every value that a breakdown counts under it."""
    resolved: dict[str, Values] = dict(filters)
    for name, values in filters.items():
        if name in BOUNDED and OTHER in values and is_full(tx, org_id, name):
            of_dimension = (_stored.org_id == org_id, _stored.dimension == name)
            admitted = ["", *tx.values(select(_stored.value).where(*of_dimension))]
            resolved[name] = AllBut(frozenset(value for value in admitted if value not in values))
    return resolved


def needs_log(tx: Transaction, org_ids: Sequence[str], filters: Filters) -> bool:
    """Whether a filter names a value that the rollups count as `(other)`."""
    named = [
        (org_id, name, value)
        for name, values in on_labels(filters).items()
        if name in BOUNDED and not isinstance(values, AllBut)
        for org_id in org_ids
        for value in values
        if value
    ]
    return any(is_full(tx, *pair) for pair in {key[:2] for key in _not_admitted(tx, named)})


def is_full(tx: Transaction, org_id: str, name: str) -> bool:
    admitted = select(_stored.value).where(_stored.org_id == org_id, _stored.dimension == name)
    return tx.row(admitted.offset(DISTINCT_VALUES_MAX - 1).limit(1)) is not None


def _values_in(rows: Collection[Row], names: Sequence[str]) -> list[Row]:
    """Each distinct org, bounded dimension and value, in the order seen."""
    return [
        (org_id, name, value)
        for place, name in enumerate(names, 1)
        if name in BOUNDED
        for org_id, value in dict.fromkeys([(row[0], row[place]) for row in rows])
        if value
    ]


def _not_admitted(tx: Transaction, keys: list[Row]) -> list[Row]:
    if not keys:
        return []
    known = set(map(tuple, tx.rows(select(*_COLUMNS).where(tx.among(_COLUMNS, keys)))))
    return [key for key in keys if key not in known]

"""Filters on the labels of executions and of the log's lines."""

from collections.abc import Mapping, Sequence

from sqlalchemy import ColumnElement

from meterbook.storage.hints import unplanned
from meterbook.storage.schema import label_sets

# A row matches if each named label holds one of the values.
Filters = Mapping[str, Sequence[str]]


def matching(filters: Filters) -> list[ColumnElement[bool]]:
    """Conditions for a statement that joins `label_sets`."""
    return [unplanned(label_sets.c[name].in_(values)) for name, values in filters.items()]

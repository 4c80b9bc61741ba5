"""Hints that keep both databases' planners on the plan that a query was written for.

Only `storage` may use them. Other packages ask it for the rows, or for a finished statement.
"""

from typing import Any

from sqlalchemy import Boolean, ColumnElement, Integer, false, func, literal_column, text

# The conditions of the partial indexes. SQLite uses such an index only for a query that repeats
# its condition word for word.
NOTABLE = text("is_current = 1 AND (exclusion <> '' OR review <> '')")
IS_REVISION = text("revision <> 0")
HAS_TAGS = text("book_rows.tag_no <> 0")
NO_AMOUNT = text("amount_micros = 0")
HAS_GIVEN_ID = text("book_rows.given_id <> ''")


def unindexed(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """The same value, in a form that keeps the planner from choosing the column's index."""
    if isinstance(column.type, Integer):
        return column + literal_column("0")
    return column.concat(literal_column("''"))


def unplanned(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    """The same condition, but the planner can neither start from it nor guess that few meet it."""
    return func.coalesce(condition, false(), type_=Boolean)

"""Hints that keep both databases' planners on the plan that a query was written for.

Only `storage` may use them. Other packages ask it for the rows, or for a finished statement.
"""

from typing import Any

from sqlalchemy import Boolean, ColumnElement, Integer, false, func, literal_column, text

# The conditions of the partial indexes. SQLite uses such an index only for a query that repeats
# its condition word for word.
NOTABLE = text("(exclusion <> '' OR review <> '')")
OPENS_REQUEST = text("request_digest <> 0")
HAS_RESPONSE = text("response_key <> 0")
HAS_TAGS = text("usage_fact_dwd.tag_no <> 0")
NO_AMOUNT = text("settled_micros = 0")
NO_CHARGE = text("kind <> 'charge'")
HAS_GIVEN_ID = text("given_id <> ''")
# The same goes for an expression in an index, which SQLite compares with a column only if cast.
REQUEST_DAY = "CAST(request_ms / 86400000 AS BIGINT)"
EVENT_DAY = "CAST((request_ms + event_offset_ms) / 86400000 AS BIGINT)"


def unindexed(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """The same value, in a form that keeps the planner from choosing the column's index."""
    if isinstance(column.type, Integer):
        return column + literal_column("0")
    return column.concat(literal_column("''"))


def unplanned(condition: ColumnElement[bool]) -> ColumnElement[bool]:
    """The same condition, but the planner can neither start from it nor guess that few meet it."""
    return func.coalesce(condition, false(), type_=Boolean)

"""Reads the rows of a rollup's table."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Table, and_, func, literal_column, select, text

from meterbook.core.dimensions import TEAM
from meterbook.core.teams import Teams
from meterbook.storage.labels import Filters, holds, on_labels, present
from meterbook.storage.log.shape import total_of_column
from meterbook.storage.moves import count_of_moves, with_teams
from meterbook.storage.transaction import Row, Transaction


class Buckets(NamedTuple):
    """The buckets of one grain that begin in a range of time."""

    generation: int
    grain: int
    start_ms: int
    end_ms: int


class RollupRead(NamedTuple):
    """`labels` names what the grouping's value columns hold. `filters` and `by` use those names."""

    table: Table
    grouping_no: int
    labels: Sequence[str]
    org_ids: Sequence[str]
    buckets: Sequence[Buckets]
    filters: Filters
    by: Sequence[str]
    by_time: bool
    # For `team` in `by`. Nobody may have moved within a bucket, for this or for the filters.
    teams: Teams | None = None


def read_rollup(
    tx: Transaction, wanted: RollupRead, figures: Sequence[str], summed: bool
) -> Iterator[Any]:
    """Each row is a bucket's beginning, the values of `by`, then the figures."""
    stored = wanted.table.c
    value = {name: stored[f"value_{n}"] for n, name in enumerate(wanted.labels)}
    account = value["account"].name if "account" in value else ""
    # An outer join fixes the order of the loops, so that each range is one scan of the key. The
    # ranges also bring the key's first column, or a planner would scan the whole key just once.
    ranges = tx.table_of([stored.bucket_ms] * len(Buckets._fields), wanted.buckets)
    rows = ranges.outerjoin(
        wanted.table,
        and_(
            stored.generation == ranges.c.c0,
            stored.org_id.in_(wanted.org_ids),
            stored.grouping_no == wanted.grouping_no,
            stored.grain == ranges.c.c1,
            stored.bucket_ms >= ranges.c.c2,
            stored.bucket_ms < ranges.c.c3,
            *(holds(value[name], values) for name, values in on_labels(wanted.filters).items()),
            *present(wanted.filters, account, "bucket_ms"),
        ),
    )
    by, teams = ["account" if name == TEAM else name for name in wanted.by], wanted.teams
    groups: list[ColumnElement[Any]] = [value[name] for name in by]
    if teams and teams.earlier:
        groups.append(count_of_moves(teams.move_times(), account, "bucket_ms"))
    # Grouping sorts, which is wasted where each row is a group of its own.
    if summed and not (wanted.by_time and value.keys() <= {*by}):
        totals = _outputs(tuple(map(total_of_column, figures)))
        statement = select(func.min(stored.bucket_ms), *groups, *totals).group_by(
            *[stored.bucket_ms] * wanted.by_time, *(text(str(n + 2)) for n in range(len(groups)))
        )
    else:
        statement = select(stored.bucket_ms, *groups, *_outputs(tuple(figures)))
    found = (row for row in tx.each(statement.select_from(rows)) if row[0] is not None)
    return with_teams(found, teams, 1 + wanted.by.index(TEAM), 1 + len(by)) if teams else found


@lru_cache(maxsize=256)
def _outputs(expressions: tuple[str, ...]) -> list[ColumnElement[Any]]:
    return list(map(literal_column, expressions))


def rows_with_keys(tx: Transaction, table: Table, keys: Collection[Row]) -> Sequence[Any]:
    key = list(table.primary_key.columns)
    wanted = tx.table_of(key, keys)
    # An outer join keeps the keys as the outer loop, so each is one probe.
    found = wanted.outerjoin(table, and_(*(c == wanted.c[f"c{n}"] for n, c in enumerate(key))))
    return [row for row in tx.rows(select(table).select_from(found)) if row[0] is not None]

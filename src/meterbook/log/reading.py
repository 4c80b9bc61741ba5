"""Sums over the log."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, and_, func, literal_column, select

from meterbook.db.schema import log
from meterbook.db.transaction import Transaction, unindexed

Basis = Literal["occurred", "booked"]
Range = tuple[int, int]
# A line matches if each named column holds one of the values.
Filters = Mapping[str, Sequence[str]]


class Summing(NamedTuple):
    """What to add up. A row of the result is a slot's beginning, `by`'s values, then the sums."""

    org_ids: Sequence[str]
    filters: Filters
    basis: Basis
    by: Sequence[str]
    measures: Sequence[str]
    slot_ms: int


def time_column(basis: Basis) -> ColumnElement[Any]:
    return log.c[f"{basis}_ms"]


def sum_ranges(
    tx: Transaction, summing: Summing, ranges: Sequence[Range], through_seq: int
) -> list[Any]:
    """The lines in some ranges of time, up to and including a projection event."""
    if not ranges:
        return []
    time = time_column(summing.basis)
    wanted = tx.table_of([time, time], ranges)
    # An outer join fixes the order of the loops: each range is one scan of the time index.
    lines = wanted.outerjoin(
        log,
        and_(
            log.c.org_id.in_(summing.org_ids),
            time >= wanted.c.c0,
            time < wanted.c.c1,
            unindexed(log.c.event_seq) <= through_seq,
            *_matching(summing.filters),
        ),
    )
    return [row for row in tx.rows(_sums(summing).select_from(lines)) if row[0] is not None]


def sum_tail(tx: Transaction, summing: Summing, within: Range, seqs: Range) -> Sequence[Any]:
    """The lines in one range of time, after `seqs[0]` and up to `seqs[1]`."""
    if seqs[0] == seqs[1]:
        return []
    time = unindexed(time_column(summing.basis))
    return tx.rows(
        _sums(summing).where(
            log.c.event_seq > seqs[0],
            log.c.event_seq <= seqs[1],
            unindexed(log.c.org_id).in_(summing.org_ids),
            time >= within[0],
            time < within[1],
            *_matching(summing.filters),
        )
    )


def _sums(summing: Summing) -> Any:
    slot_ms: ColumnElement[int] = literal_column(str(summing.slot_ms))
    slot = time_column(summing.basis).op("/")(slot_ms).self_group().op("*")(slot_ms)
    groups = [slot, *(log.c[name] for name in summing.by)]
    return select(*groups, *(func.sum(log.c[name]) for name in summing.measures)).group_by(*groups)


def _matching(filters: Filters) -> list[ColumnElement[bool]]:
    return [log.c[name].in_(values) for name, values in filters.items()]

"""Holds: the most that a call can have cost, kept while its cost is not known."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Select, func, literal_column, select, update

from meterbook.core.execution import Execution
from meterbook.core.times import LAST_MS
from meterbook.storage import lookup
from meterbook.storage.execution_rows import HAS_LABELS, IS_CURRENT
from meterbook.storage.labels import Filters, column_of, matching, needs_tags, with_tags
from meterbook.storage.schema import book_rows, holds, label_sets
from meterbook.storage.transaction import Transaction

_row = book_rows.c
# Every zone's days begin on a quarter of an hour.
_SLOT = _row.request_ms - _row.request_ms % literal_column("900000")


def store_holds(tx: Transaction, micros: Mapping[int, int]) -> None:
    """By execution. 0 ends a hold, and one that an admin has released stays released."""
    tx.delete(holds, [(fact_id,) for fact_id in micros], holds.c.released_ms == 0)
    if held := [fact_id for fact_id, each in micros.items() if each]:
        times = select(_row.fact_id, _row.request_ms)
        times = times.where(tx.one_of(_row.fact_id, held), IS_CURRENT)
        # A call in no total has no request yet. It may get one later, so no period passes it over.
        rows = [(id_, at_ms or LAST_MS, micros[id_], 0) for id_, at_ms in tx.rows(times)]
        tx.insert_new(holds, rows)


def sums_of_holds(
    tx: Transaction, org_id: str, since_ms: int, names: Sequence[str], exact_times: bool
) -> Iterator[tuple[int, tuple[str, ...], int]]:
    """A time in the day of some calls, their values for `names`, and what they hold."""
    if names:
        keys = [
            _row.request_ms if exact_times else _SLOT,
            *(column_of(name).label(f"c{n}") for n, name in enumerate(names)),
        ]
        summed = _standing(org_id, since_ms, [*keys, func.sum(holds.c.micros)], needs_tags(names))
        for at_ms, *values, micros in tx.rows(summed.group_by(*keys)):
            yield at_ms, tuple(value or "" for value in values), int(micros)


def held_calls(
    tx: Transaction, org_id: str, since_ms: int, filters: Filters, before_id: int | None
) -> Iterator[tuple[Execution, int]]:
    """Newest first, each with what it holds."""
    listed = _standing(org_id, since_ms, [holds.c.fact_id, holds.c.micros], needs_tags(filters))
    listed = listed.where(*matching(filters)).order_by(holds.c.fact_id.desc())
    while micros := dict(
        map(tuple, tx.rows(listed.where(holds.c.fact_id < (before_id or 2**62)).limit(500)))
    ):
        yield from ((e, micros[e.fact_id]) for e in reversed(lookup.by_id(tx, micros)))
        before_id = min(micros)


def mark_released(tx: Transaction, fact_id: int, now_ms: int) -> int | None:
    """Return what it held, which is 0 if it had been released. None if there is no such hold."""
    row = tx.row(select(holds).where(holds.c.fact_id == fact_id))
    if row is None:
        return None
    if row.released_ms:
        return 0
    tx.execute(update(holds).where(holds.c.fact_id == fact_id).values(released_ms=now_ms))
    return int(row.micros)


def _standing(
    org_id: str, since_ms: int, columns: Sequence[ColumnElement[Any]], has_tags: bool
) -> Select[*tuple[Any, ...]]:
    """A call in no total holds nothing: another witness has measured it, or it was dismissed."""
    # Outer joins keep both planners from starting anywhere but at the few holds.
    source = holds.outerjoin(book_rows, (_row.fact_id == holds.c.fact_id) & IS_CURRENT)
    source = source.outerjoin(label_sets, HAS_LABELS)
    return (
        select(*columns)
        .select_from(with_tags(source, book_rows) if has_tags else source)
        .where(
            holds.c.released_ms == 0,
            holds.c.request_ms >= since_ms,
            func.coalesce(_row.request_ms, -1) >= since_ms,
            func.coalesce(_row.exclusion, "-") == "",
            func.coalesce(label_sets.c.org_id, "") == org_id,
        )
    )

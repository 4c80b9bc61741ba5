"""The days by which the indexes of request and response ids are divided.

Ids are random, so an undivided index would have a page written for every event, and more slowly
the larger it grew. Calls are only matched with others that are near in time, so each of the two
indexes begins with the UTC day. A search by id alone looks in each day of `fact_days`.
"""

from collections.abc import Iterable, Sequence

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    FromClause,
    cast,
    exists,
    func,
    literal_column,
    or_,
    select,
)

from meterbook.core.execution import Execution
from meterbook.core.times import DAY_MS
from meterbook.storage.schema import fact_days, facts
from meterbook.storage.transaction import Transaction


def request_day(of: FromClause = facts) -> ColumnElement[int]:
    return _day_of(of.c.request_ms)


def event_day(of: FromClause = facts) -> ColumnElement[int]:
    return _day_of((of.c.request_ms + of.c.event_offset_ms).self_group())


def _day_of(at_ms: ColumnElement[int]) -> ColumnElement[int]:
    """Exactly as the indexes have it."""
    return cast(at_ms.op("/")(literal_column(str(DAY_MS))), BigInteger)


def days_near(at_ms: int, reach_ms: int) -> range:
    return range((at_ms - reach_ms) // DAY_MS, (at_ms + reach_ms) // DAY_MS + 1)


def stored_days(tx: Transaction) -> Sequence[int]:
    return tx.values(select(fact_days.c.day_no).order_by(fact_days.c.day_no))


def last_requests(executions: Iterable[Execution]) -> dict[int, int]:
    """For each of their days, the highest number of a request in it, or 0."""
    days: dict[int, int] = {}
    for e in executions:
        days.setdefault(e.event_time // DAY_MS, 0)
        if e.request_no >= days.get(day_no := e.request_ms // DAY_MS, 0):
            days[day_no] = e.request_no
    return days


def note_days(tx: Transaction, days: dict[int, int]) -> None:
    tx.accumulate(fact_days, list(days.items()), [], ["last_request_no"])


def count_outside_days(tx: Transaction) -> int:
    """How many executions `fact_days` does not cover."""
    day_no, last_no = fact_days.c.day_no, fact_days.c.last_request_no
    has_request = exists().where(day_no == request_day(), last_no >= facts.c.request_no)
    has_event = exists().where(day_no == event_day())
    return int(
        tx.value(select(func.count()).select_from(facts).where(or_(~has_request, ~has_event)))
    )

"""Which lines of the log, and which top-ups and adjustments, are on a month's statement. Pure.

The books only grow. So a closed statement is the lines up to the numbers that its closing records,
and what is booked for it afterwards has higher ones.
"""

from collections.abc import Sequence
from typing import NamedTuple

from meterbook.books.owners.directory import EVERY_CHANGE
from meterbook.core.calendar import Calendar, calendar_for, month_after, range_of
from meterbook.core.teams import Teams
from meterbook.reports.stats.query import Query
from meterbook.storage.closings import Closing
from meterbook.storage.log.head import Head
from meterbook.storage.log.scan import Range, Scan


class Part(NamedTuple):
    """In a range of time: the events and the entries after the first number, up to the second."""

    times: Range
    event_seqs: Range
    entry_nos: Range
    # In whose months the times are named.
    calendar: Calendar

    def scan(self, query: Query, teams: Teams | None = None) -> Scan:
        if teams and query.basis == "occurred":
            teams = teams.during(*self.times)
        return Scan(*self.event_seqs, query.org_ids, [self.times], query.basis, teams=teams)


class Period(NamedTuple):
    own: Part
    # What was booked for closed months, since their closing.
    others: list[Part]
    # What is dated before the month, and is on no earlier statement.
    not_yet_stated: Part
    closing: Closing | None
    # The closing that ended with the month before.
    before: Closing | None

    @property
    def directory_no(self) -> int:
        return self.closing.directory_no if self.closing else EVERY_CHANGE


def period_of(month: str, calendar: Calendar, head: Head, closings: Sequence[Closing]) -> Period:
    """The same on both bases, which differ only in which of a line's two times is looked at."""
    closing = next((each for each in closings if each.month >= month), None)
    before = next((each for each in closings if month_after(each.month) == month), None)
    calendar = calendar_for(closing.timezone) if closing else calendar
    start_ms, end_ms = range_of(month, calendar)
    # If the zone has changed, the month still begins where the closed one ended.
    start_ms, last = before.end_ms if before else start_ms, closing or head

    def earlier(after: Closing | Head, through: Closing | Head) -> Part:
        numbers = (after.event_seq, through.event_seq), (after.entry_no, through.entry_no)
        return Part((0, start_ms), *numbers, calendar_for(before.timezone) if before else calendar)

    own = Part((start_ms, end_ms), (0, last.event_seq), (0, last.entry_no), calendar)
    others = [earlier(before, last)] if before else []
    return Period(own, others, earlier(before or last, head), closing, before)

"""Reads the history of teams from the directory. Whatever goes by teams asks here."""

from bisect import bisect_left

from sqlalchemy import select

from meterbook.core.teams import Teams, teams_from
from meterbook.storage.closings import Closing, read_closings
from meterbook.storage.schema import directory
from meterbook.storage.transaction import Transaction


def teams_before(tx: Transaction, closing: Closing, end_ms: int) -> Teams:
    """The team that each account had been given by a time, for all time."""
    entry = directory.c
    changes = select(entry.id, entry.team).where(entry.org_id == closing.org_id)
    known = (entry.change_no <= closing.directory_no, entry.changed_ms < end_ms)
    rows = tx.each(changes.where(entry.kind == "account", *known).order_by(entry.change_no))
    return Teams(dict(rows))


def read_teams(tx: Transaction, org_id: str, as_of: Closing | None = None) -> Teams:
    """A move that is dated back stops at the months which were closed when it was made."""
    closings, entry = read_closings(tx, org_id), directory.c
    numbers, ends = [c.directory_no for c in closings], [0, *(c.end_ms for c in closings)]
    changes = (
        select(entry.id, entry.team, entry.changed_ms, entry.change_no)
        .where(entry.org_id == org_id, entry.kind == "account")
        .where(*([entry.change_no <= as_of.directory_no] if as_of else []))
        .order_by(entry.change_no)
    )
    return teams_from(
        (account, team, max(from_ms, ends[bisect_left(numbers, change_no)]))
        for account, team, from_ms, change_no in tx.each(changes)
    )

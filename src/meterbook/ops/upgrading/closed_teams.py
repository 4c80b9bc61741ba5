"""Keeps the figures of months that were closed while all of a month went to its last team."""

from sqlalchemy import select, update

from meterbook.core.calendar import calendar_for
from meterbook.core.times import DAY_MS
from meterbook.storage.closings import read_closings
from meterbook.storage.schema import closings, directory
from meterbook.storage.transaction import Transaction


def keep_closed_teams(tx: Transaction) -> None:
    """Date each change in a closed month back to the beginning of that month."""
    entry = directory.c
    for org_id in tx.values(select(closings.c.org_id).distinct()):
        closed, teamless_ms = read_closings(tx, org_id), dict[str, int]()
        had_one = set[str]()
        changes = (
            select(entry.change_no, entry.id, entry.team, entry.changed_ms)
            .where(entry.org_id == org_id, entry.kind == "account")
            .where(entry.change_no <= closed[-1].directory_no)
            .order_by(entry.change_no)
        )
        for change_no, account, team, changed_ms in tx.rows(changes):
            from_ms = changed_ms
            if closing := next((each for each in closed if changed_ms < each.end_ms), None):
                month_ms = calendar_for(closing.timezone).bucket("month", changed_ms)[0]
                ends = [each.end_ms for each in closed if each.end_ms <= changed_ms]
                # After a change of zone, a month begins where the closed one ended.
                from_ms = ends[-1] if ends and month_ms - ends[-1] < 2 * DAY_MS else month_ms
                if not team and account in had_one:
                    teamless_ms[account] = min(from_ms, teamless_ms.get(account, from_ms))
            if team:
                had_one.add(account)
                # Any later team, and not only the first, covered a closed month that had none.
                from_ms = min(from_ms, teamless_ms.pop(account, from_ms))
            if from_ms != changed_ms:
                this = update(directory).where(entry.change_no == change_no)
                tx.execute(this.values(changed_ms=from_ms))

"""Runs every check in one snapshot, so it can run beside a busy server."""

from collections.abc import Generator

from meterbook.core.errors import Unavailable
from meterbook.core.times import Clock, now_ms
from meterbook.ops.verify import amounts, counting, facts, log, rollups
from meterbook.storage.database import Database
from meterbook.storage.log.loading import check_against_log


def find_breaches(db: Database, clock: Clock = now_ms) -> Generator[str, None, None]:
    """One line for each breach, beginning with the part of the books that it is in."""
    with db.read() as tx:
        tx.clickhouse = None  # it is a copy, and is checked last
        yield from log.booking_time_is_not_ahead(tx, clock())
        yield from facts.events_are_projected_once(tx)
        yield from facts.raw_events_match_keys(tx)
        yield from facts.entries_equal_net_spend(tx)
        yield from facts.balances_equal_entries(tx)
        try:
            yield from log.files_match_checksums(tx)
        except Unavailable as error:
            yield f"segment: the files cannot be checked: {error}"
        if unreadable := list(facts.labels_are_whole(tx)):
            yield from unreadable
            return
        yield from amounts.amounts_follow_from_events(tx)
        yield from counting.ids_can_be_found(tx)
        yield from counting.calls_count_once(tx)
        yield from counting.undone_imports_are_gone(tx)
        yield from counting.closed_months_hold(tx)
        try:
            yield from log.log_has_no_gaps(tx)
            yield from log.log_equals_facts(tx)
            yield from rollups.rollups_equal_log(tx)
            if db.clickhouse:
                yield from check_against_log(db, tx)
                tx.clickhouse = db.clickhouse
            yield from rollups.overview_equals_ledger_and_requests(tx)
        except Unavailable as error:
            yield f"log: it cannot be read whole: {error}"

"""Upgrades stored books: the schema, and then whatever takes more than SQL to convert."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from msgspec import structs
from sqlalchemy import delete, select, update

from meterbook.books.ledger.booking import load_change_set
from meterbook.books.ledger.contributions import Contribution, contributions
from meterbook.books.ledger.delta import Delta
from meterbook.core.dimensions import BOUNDED, LABELS
from meterbook.core.errors import Unavailable
from meterbook.core.execution import labels_of
from meterbook.core.measures import Sums
from meterbook.core.request import deciding, is_refused_upstream
from meterbook.core.times import DAY_MS, now_ms
from meterbook.ops.pipeline.folding import fold_all
from meterbook.ops.upgrading.closed_teams import keep_closed_teams
from meterbook.ops.upgrading.costs import take_markups_out_of_cards
from meterbook.ops.upgrading.first_release import convert_cards, convert_raw_files
from meterbook.ops.upgrading.rows import convert_rows
from meterbook.reports.rollups.kinds import ACTIVITY, IDENTITY, MONEY_OVERVIEW
from meterbook.reports.rollups.rollup import Rollup
from meterbook.storage import lookup
from meterbook.storage.appending import NOW
from meterbook.storage.database import Database
from meterbook.storage.log.head import lock_head, read_head
from meterbook.storage.log.loads import forget_loads
from meterbook.storage.migrate import migrate
from meterbook.storage.orgs import all_org_ids, is_of
from meterbook.storage.overflow import is_full, with_other
from meterbook.storage.schema import book_rows, checkpoints, log_head
from meterbook.storage.searching import failed_without_usage
from meterbook.storage.transaction import Transaction
from meterbook.storage.upgrade_progress import report_step, showing_progress

_REQUESTS_PER_PAGE = 2_000


def upgrade(db: Database) -> None:
    unneeded: list[str] = []
    if migrate(db, partial(_convert, unneeded)):
        with showing_progress(), suppress(Unavailable):
            for file_name in unneeded:
                db.archive.remove(file_name)
            report_step("Giving the freed space back")
            db.release_all_free_space()
            # Otherwise every answer would read the new lines until a server had folded them.
            fold_all(db, now_ms, partial(report_step, "Bringing the statistics up to date"))
    convert_raw_files(db)


def _convert(unneeded: list[str], tx: Transaction, old_version: str) -> None:
    if tx.row(select(log_head)) is None:
        return  # the books were never begun
    convert_cards(tx)
    take_markups_out_of_cards(tx)
    unneeded += convert_rows(tx, is_first_format=old_version == "0001")
    forget_loads(tx)
    keep_closed_teams(tx)
    if "markup_micros" not in read_head(tx).unused_measures():
        _fold_again(tx, MONEY_OVERVIEW, ACTIVITY, IDENTITY)
    if old_version == "0001":
        # Its events have gained the kinds of spend, which only this rollup has.
        _fold_again(tx, MONEY_OVERVIEW)
        for org_id in all_org_ids(tx):
            if any(is_full(tx, org_id, name) for name in BOUNDED):
                _log_exact_labels(tx, org_id)
        _settle_failed_calls(tx)


def _fold_again(tx: Transaction, *rollups: Rollup) -> None:
    for rollup in rollups:
        tx.execute(delete(rollup.table))
        tx.execute(update(checkpoints).where(checkpoints.c.name == rollup.name).values(seq=0))


def _settle_failed_calls(tx: Transaction) -> None:
    """Version 1 told users that a call which failed with an HTTP error was still pending."""
    fact_ids = failed_without_usage(tx)
    for first in range(0, len(fact_ids), _REQUESTS_PER_PAGE):
        report_step("Settling the calls that failed", first / len(fact_ids))
        page = lookup.by_id(tx, fact_ids[first : first + _REQUESTS_PER_PAGE])
        requests = lookup.by_request(tx, {lookup.request_of(e) for e in page})
        change_set = load_change_set(tx, lock_head(tx), [])
        for e in filter(is_refused_upstream, page):
            members = requests[lookup.request_of(e)]
            own = [
                m
                for m in members
                if not m.exclusion and m.dimensions.account == e.dimensions.account
            ]
            if deciding(own).fact_id == e.fact_id:
                moves = Delta()
                moves.lines[NOW, labels_of(e)] = Sums(user_pending=-1)
                change_set.log_moves(e, moves, "upgrade")
        change_set.rows.store(tx)


def _log_exact_labels(tx: Transaction, org_id: str) -> None:
    """Version 1 wrote `(other)` into the log itself. Append lines that move to the true values."""
    first_days = select(book_rows.c.request_ms // DAY_MS * DAY_MS).distinct()
    days = tx.values(
        first_days.where(is_of(book_rows.c.org_no, [org_id]), book_rows.c.request_ms != 0)
    )
    for done, start_ms in enumerate(sorted(days)):
        report_step("Restoring the values that were logged as (other)", done / len(days))
        requests = contributions(tx, org_id, start_ms, start_ms + DAY_MS, with_kinds=False)
        while page := list(islice(requests, _REQUESTS_PER_PAGE)):
            _relabel(tx, page)


def _relabel(tx: Transaction, requests: Sequence[Contribution]) -> None:
    exact = list({labels for request in requests for _, labels in request.delta.lines})
    logged = dict(zip(exact, with_other(tx, exact, LABELS), strict=True))
    change_set = load_change_set(tx, lock_head(tx), [])
    for request in requests:
        moves = Delta()
        for (booked_ms, labels), sums in request.delta.lines.items():
            sums.markup_micros = 0  # the conversion has logged it under the true values
            moves.move(structs.astuple(sums), (booked_ms, logged[labels]), (booked_ms, labels))
        change_set.log_moves(request.members[0], moves, "upgrade")
    change_set.rows.store(tx)

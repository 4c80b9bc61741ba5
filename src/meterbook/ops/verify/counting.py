"""Checks that each call counts once, that what was undone does not, and that closed months hold."""

from collections.abc import Iterator

from sqlalchemy import exists, func, select

from meterbook.books.projector.witnesses import judged
from meterbook.core.execution import Execution
from meterbook.storage.closings import spend_before
from meterbook.storage.days import count_outside_days
from meterbook.storage.orgs import org_id_of
from meterbook.storage.responses import by_response, shared_responses
from meterbook.storage.schema import closings, facts, import_rows, imports, undone_events
from meterbook.storage.transaction import Transaction


def calls_count_once(tx: Transaction) -> Iterator[str]:
    if outside := count_outside_days(tx):
        yield f"events: {outside} executions are on days that searches by id would pass over"
    set_aside = 0
    for times in shared_responses(tx):
        responses: dict[tuple[str, str], dict[int, Execution]] = {}
        for e in by_response(tx, times):
            responses.setdefault((e.org_id, e.response_id), {})[e.fact_id] = e
            set_aside += e.exclusion == "duplicate"
        for (org_id, response_id), stored in responses.items():
            if any(each != stored[each.fact_id] for each in judged(stored.values())):
                yield f"witnesses: the wrong ones count for the response {org_id}/{response_id}"
    if alone := tx.value(select(func.count()).where(facts.c.exclusion == "duplicate")) - set_aside:
        yield f"witnesses: {alone} are set aside, although no other source reported their calls"


def undone_imports_are_gone(tx: Transaction) -> Iterator[str]:
    is_undone = exists().where(undone_events.c.ods_id == facts.c.fact_id)
    wrong = (is_undone & facts.c.exclusion.not_in(["undone", "canary"])) | (
        ~is_undone & (facts.c.exclusion == "undone")
    )
    for org_id, event_id in tx.each(select(org_id_of(facts), facts.c.event_id).where(wrong)):
        yield f"imports: {org_id}/{event_id} and its raw event differ on whether it is undone"
    holds_rows = exists().where(import_rows.c.import_no == imports.c.import_no)
    for import_id in tx.values(
        select(imports.c.import_id).where(imports.c.state == "undone", holds_rows)
    ):
        yield f"imports: {import_id} is undone, but still holds rows"


def closed_months_hold(tx: Transaction) -> Iterator[str]:
    for closing in tx.rows(select(closings)):
        spend_micros = spend_before(tx, closing.org_id, closing.end_ms, closing.entry_no)
        if gap := spend_micros - closing.spend_micros:
            yield (
                f"statement: {closing.org_id}'s {closing.month} differs from the ledger by {gap} "
                "micros"
            )

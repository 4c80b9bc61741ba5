"""Checks that each call counts once, that what was undone does not, and that closed months hold."""

from collections import Counter
from collections.abc import Iterator

from sqlalchemy import exists, select

from meterbook.books.projector.witnesses import Witness, calls_among
from meterbook.core.execution import Execution
from meterbook.storage import id_runs
from meterbook.storage.execution_rows import EVENT_TIME, HAS_LABELS, IS_CURRENT
from meterbook.storage.ledger import spend_before
from meterbook.storage.orgs import org_id_of
from meterbook.storage.responses import shared_responses
from meterbook.storage.schema import (
    book_rows,
    closings,
    import_rows,
    imports,
    label_sets,
    undone_events,
)
from meterbook.storage.searching import count_set_aside
from meterbook.storage.transaction import Transaction

_row = book_rows.c


def ids_can_be_found(tx: Transaction) -> Iterator[str]:
    """A sum of hashes compares the responses' keys with the executions, in any order."""
    gaps, requests = Counter[str](), 0
    for source, keys, fact_ids in id_runs.read_runs(tx):
        if keys is None:
            yield "ids: a part of the index of requests and responses is damaged"
            return
        if source == id_runs.REQUESTS:
            requests += len(keys)
        else:
            gaps[source] += sum(map(hash, zip(keys.tolist(), fact_ids.tolist(), strict=True)))
    named = (label_sets.c.org_id, label_sets.c.source, _row.response_id, EVENT_TIME, _row.fact_id)
    wanted = select(*named).outerjoin_from(book_rows, label_sets, HAS_LABELS).where(IS_CURRENT)
    for org_id, source, response_id, at_ms, fact_id in tx.each(
        wanted.where(_row.response_id != "")
    ):
        key = id_runs.response_key(org_id, response_id) + id_runs.hour_of(at_ms)
        gaps[source if source in gaps else id_runs.MIXED] -= hash((key, fact_id))
    if any(gaps.values()):
        yield "ids: the index of responses differs from the executions"
    with_id = select(_row.request_no).where(IS_CURRENT, _row.request_id != "", _row.request_no != 0)
    if tx.row(with_id.distinct().offset(requests).limit(1)):
        yield "ids: the index of requests lacks some"


def calls_count_once(tx: Transaction) -> Iterator[str]:
    set_aside = 0
    for page in shared_responses(tx):
        responses: dict[tuple[str, str], dict[int, Execution]] = {}
        for e in page:
            responses.setdefault((e.org_id, e.response_id), {})[e.fact_id] = e
            set_aside += e.exclusion == "duplicate"
        for (org_id, response_id), stored in responses.items():
            if not all(map(_counts_once, calls_among(stored.values()))):
                yield f"witnesses: the wrong ones count for the response {org_id}/{response_id}"
    duplicates = sum(n for exclusion, _, n in count_set_aside(tx, None) if exclusion == "duplicate")
    if alone := duplicates - set_aside:
        yield f"witnesses: {alone} are set aside, although no other source reported their calls"


def _counts_once(call: list[Witness]) -> bool:
    """Which one counts is not checked: a newer rule changes no amount that is already settled."""
    counting = [witness for witness in call if not all(e.set_aside for e in witness)]
    return len(counting) == 1 and not any(e.set_aside for e in counting[0])


def undone_imports_are_gone(tx: Transaction) -> Iterator[str]:
    is_undone = exists().where(undone_events.c.ods_id == _row.fact_id)
    wrong = (is_undone & _row.exclusion.not_in(["undone", "canary"])) | (
        ~is_undone & (_row.exclusion == "undone")
    )
    named = select(org_id_of(book_rows), _row.event_id)
    for org_id, event_id in tx.each(named.where(IS_CURRENT, wrong)):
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

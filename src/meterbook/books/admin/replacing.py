"""Takes back what earlier imports booked of the rows that a new import holds again."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from meterbook.books.admin.undoing import Undone, take_back
from meterbook.core.digests import digest64
from meterbook.core.events.event import ROW_ID_PREFIX, UsageEvent, times_of
from meterbook.core.events.usage import Usage, usage_of
from meterbook.core.execution import Execution
from meterbook.core.money import to_micros
from meterbook.core.scope import Scope
from meterbook.core.text import Id, Name, check_name
from meterbook.core.times import DAY_MS, HOUR_MS, LAST_MS, MINUTE_MS, Clock
from meterbook.storage import lookup
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.erasures import anonymous_ids
from meterbook.storage.event_keys import keep_collectors_out, keys_of
from meterbook.storage.log.head import begin_booking, read_head
from meterbook.storage.searching import imported_in
from meterbook.storage.transaction import Transaction

ROWS_MAX = 2_000
# Of the rows that have one minute, model and counts.
_COMPARED_MAX = 100


class Row(Struct, frozen=True, array_like=True, gc=False):
    event_id: Id
    event_ms: Annotated[int, Meta(ge=0, le=LAST_MS)]
    model: Name
    prompt_tokens: int
    output_tokens: int
    account: Name
    key: Name
    project: Name
    # For a row with no tokens, a digest of its other units and its stated amount, if it has any.
    rest: int = 0


class Replacement(Struct, forbid_unknown_fields=True):
    """A preview unless `commit` is true.

    The imports in `alike` may hold a row a second time, under another id. Those in `regrouped`
    lose the rows' whole UTC days.
    """

    rows: Annotated[list[Row], Meta(min_length=1, max_length=ROWS_MAX)]
    alike: Annotated[list[Name], Meta(max_length=5_000)] = []
    regrouped: Annotated[list[Name], Meta(max_length=5_000)] = []
    org_id: Name | None = None
    commit: bool = False


def row_of(event: UsageEvent) -> Row:
    usage = usage_of(event)
    labels = event.account_id or "", event.virtual_key_id or "", event.project or ""
    counts = usage.prompt_tokens, usage.output_tokens
    rest = _rest_of(usage, to_micros(event.billable_amount or Decimal(0)))
    return Row(event.event_id, times_of(event)[0], event.model or "", *counts, *labels, rest)


def replace_rows(db: Database, scope: Scope, request: Replacement, clock: Clock) -> Undone:
    org_id = scope.administered(request.org_id)
    with db.write(background=True) if request.commit else db.read() as tx:
        head = begin_booking(tx, clock) if request.commit else read_head(tx)
        if request.commit:  # or a copy could be acknowledged just as its key is freed
            keep_collectors_out(tx)
        result = take_back(tx, head, org_id, _heirs(tx, org_id, request), request.commit)
        if request.commit and (executions := result.removed + result.reverted):
            changed = {"executions": executions, "amount_micros": result.spend_delta_micros}
            record_change(tx, scope, org_id, "ledger.replace", "", **changed)
    return result


def repeats_among(
    tx: Transaction, org_id: str, rows: Sequence[Row]
) -> Iterator[tuple[Row, Execution]]:
    """Each new row, with an imported execution that has its counts and its time under another id.

    One time may be the other without its seconds, or without its milliseconds.
    """
    known = _known_among(tx, org_id, rows)
    if not (new := [row for row in rows if row.event_id not in known and _by_counts(row)]):
        return
    by_counts, times = _grouped(new, _by_counts), [row.event_ms for row in new]
    sizes = {row.prompt_tokens + row.output_tokens for row in new}
    near = imported_in(tx, org_id, min(times) - HOUR_MS, max(times) + MINUTE_MS, sizes)
    for e in lookup.by_id(tx, near):
        old = _row_in(e)
        alike = [] if e.event_id in known else by_counts.get(_by_counts(old), [])
        for row in alike[:_COMPARED_MAX]:
            early, late = sorted((old.event_ms, row.event_ms))
            is_then = early in (late, late - late % 1_000, late - late % MINUTE_MS)
            if is_then and _either_is_derived(old.event_id, row.event_id):
                yield row, e


def _known_among(tx: Transaction, org_id: str, rows: Sequence[Row]) -> set[str]:
    names = [(org_id, check_name("rows", row.event_id)) for row in rows]
    return {event_id for (_, event_id), keys in keys_of(tx, names).items() if keys}


def _either_is_derived(*event_ids: str) -> bool:
    """If both files give their own ids, rows with different ones are different calls."""
    return any(each.startswith(ROW_ID_PREFIX) for each in event_ids)


def _heirs(tx: Transaction, org_id: str, request: Replacement) -> dict[str, str]:
    """For the id of each stored event that is held again, the id of the row that holds it."""
    heirs = {event_id: event_id for event_id in _known_among(tx, org_id, request.rows)}
    known = [row for row in request.rows if row.event_id in heirs]
    new = [row for row in request.rows if row.event_id not in heirs]
    if not (new or request.alike):
        return heirs
    times = [row.event_ms for row in request.rows]
    margin_ms = DAY_MS if request.regrouped else HOUR_MS
    near = lookup.by_id(tx, imported_in(tx, org_id, min(times) - margin_ms, max(times) + margin_ms))
    tables = [e for e in near if e.dimensions.source in ("table", "export")]
    erased = anonymous_ids(tx, org_id, {row.account for row in request.rows})
    heirs |= _paired([e for e in tables if e.event_id not in heirs], new, erased)
    alike = [e for e in tables if e.event_id not in heirs and e.import_id in request.alike]
    heirs |= _paired(alike, known, erased)
    days = {at_ms // DAY_MS for at_ms in times}
    regrouped = (e for e in near if e.import_id in request.regrouped)
    return {e.event_id: e.event_id for e in regrouped if e.event_time // DAY_MS in days} | heirs


def _paired(
    stored: Sequence[Execution], new: Sequence[Row], erased: dict[str, str]
) -> dict[str, str]:
    """Rows with the same counts, and then rows that alone have their time and labels."""
    heirs: dict[str, str] = {}
    for likeness, must_be_alone in ((_by_counts, False), (partial(_by_labels, erased), True)):
        taken = set(heirs.values())
        old = _grouped([_row_in(e) for e in stored if e.event_id not in heirs], likeness)
        for alike, rows in _grouped([r for r in new if r.event_id not in taken], likeness).items():
            earlier = old.get(alike, ())
            if alike and not (must_be_alone and len(rows) * len(earlier) > 1):
                ids = ((a.event_id, b.event_id) for a, b in zip(earlier, rows, strict=False))
                heirs |= {a: b for a, b in ids if _either_is_derived(a, b)}
    return heirs


def _by_counts(row: Row) -> object:
    """Many people can have one image, or $20, on one day. Those go by their account too."""
    counts = row.prompt_tokens, row.output_tokens, row.rest and (row.rest, row.account)
    return any(counts) and (row.event_ms // MINUTE_MS, row.model, counts)


def _by_labels(erased: dict[str, str], row: Row) -> object:
    if (account := erased.get(row.account, row.account)) in erased.values():
        return row.event_ms, row.model, account
    return row.event_ms, row.model, row.account, row.key, row.project


def _grouped(rows: Sequence[Row], likeness: Callable[[Row], object]) -> dict[object, list[Row]]:
    groups: dict[object, list[Row]] = {}
    for row in rows:
        groups.setdefault(likeness(row), []).append(row)
    return groups


def _row_in(e: Execution) -> Row:
    own, counts = e.dimensions, (e.usage.prompt_tokens, e.usage.output_tokens)
    labels = e.reported_account, own.key, own.project
    rest = _rest_of(e.usage, e.settled_micros - e.markup_micros if e.priced_by == "reported" else 0)
    return Row(e.event_id, e.event_time, own.model, *counts, *labels, rest)


def _rest_of(usage: Usage, stated_micros: int) -> int:
    rest = usage.units, usage.web_searches, stated_micros
    return digest64(rest) if any(rest) and not usage.total_tokens else 0

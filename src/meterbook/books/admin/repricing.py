"""Settles unpriced usage, and reprices a range. A new price does neither by itself."""

from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace
from sqlalchemy import func, select

from meterbook.books.admin.entries import Reason
from meterbook.books.prices.price_book import terms_of
from meterbook.books.projector.amounts import may_report_amount, repriced
from meterbook.books.projector.calls import whole_calls
from meterbook.books.projector.context import Loaded, load_for
from meterbook.core.calendar import Calendar
from meterbook.core.digests import digest64
from meterbook.core.errors import BadInput, Conflict
from meterbook.core.execution import Execution
from meterbook.core.paging import Paging, cursor_of
from meterbook.core.prices.finder import OwnPrice
from meterbook.core.prices.own_price import Price, check_price
from meterbook.core.scope import Scope
from meterbook.core.text import Name, check_storable
from meterbook.core.times import LAST_MS, Clock
from meterbook.ingest.collector.raw import events_of
from meterbook.storage import lookup
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.log.head import begin_booking, read_head
from meterbook.storage.schema import markups as markup_table
from meterbook.storage.schema import prices as price_table
from meterbook.storage.searching import Position, priced_in
from meterbook.storage.transaction import Transaction

_PAGE_SIZE = 500


class PricingRequest(Struct, forbid_unknown_fields=True):
    """A preview unless `commit` is true. One call looks at up to `limit` executions."""

    org_id: Name | None = None
    start: str | None = None
    end: str | None = None
    model: Name | None = None
    commit: bool = False
    reason: Reason | None = None
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 20_000
    cursor: str | None = None
    # For a preview: as if this price had been added. It is not stored.
    with_price: Price | None = None
    # As a preview gave it. If any price has changed since then, the answer is 409.
    prices_version: str | None = None


class ModelChange(Struct):
    model: str
    executions: int = 0
    before_micros: int = 0
    after_micros: int = 0
    without_price: int = 0


class PricingResult(Struct):
    committed: bool
    executions: int
    spend_delta_micros: int
    without_price: int
    models: list[ModelChange]
    next_cursor: str | None
    prices_version: str = ""


def settle_unpriced(
    db: Database, scope: Scope, request: PricingRequest, clock: Clock
) -> PricingResult:
    return _run(db, scope, request, clock, ["unpriced"])


def reprice_range(
    db: Database, scope: Scope, request: PricingRequest, clock: Clock
) -> PricingResult:
    if request.start is None or request.end is None:
        raise BadInput("start, end: repricing needs both")
    return _run(db, scope, request, clock, ["unpriced", "rates", "converted", "reported"])


def _run(
    db: Database, scope: Scope, request: PricingRequest, clock: Clock, priced_by: list[str]
) -> PricingResult:
    """Each page commits by itself, and finished work is passed over, so a second run resumes."""
    org_id = scope.administered(request.org_id)
    check_storable("model", request.model)
    check_storable("reason", request.reason)
    with db.read() as tx:
        calendar, version = read_installation(tx).calendar, _prices_version(tx)
    unsaved = _unsaved(scope, request, calendar)
    start_ms = 0 if request.start is None else calendar.parse_edge("start", request.start, clock())
    end_ms = LAST_MS if request.end is None else calendar.parse_edge("end", request.end, clock())
    if start_ms > end_ms:
        raise BadInput("start: is after end")
    filters = {} if request.model is None else {"model": [request.model]}
    resumed = Paging(cursor=request.cursor).after(tuple[int, int, int]) or (0, 0, 0)
    after = max(Position(*resumed), Position(start_ms))
    # They are found in a snapshot, so that the search for few among many holds up no writer.
    with db.read() as tx:
        found = priced_in(tx, org_id, after, end_ms, priced_by, filters, request.limit + 1)
    keys = found[: request.limit]

    models, done = dict[str, ModelChange](), set[int]()
    for first in range(0, len(keys), _PAGE_SIZE):
        fact_ids = [key.fact_id for key in keys[first : first + _PAGE_SIZE]]
        with db.write(background=True) if request.commit else db.read() as tx:
            head = begin_booking(tx, clock) if request.commit else read_head(tx)
            if request.prices_version not in (None, _prices_version(tx)):
                raise Conflict("prices_version: a price has changed since the preview")
            calls = whole_calls(tx, lookup.by_id(tx, [n for n in fact_ids if n not in done]))
            page = [e for call in calls for e in call if e.priced_by in priced_by]
            done.update(e.fact_id for call in calls if len(call) > 1 for e in call)
            loaded = load_for(tx, head, [], page, unsaved=unsaved)
            changes = _reprice(tx, loaded, page, request.reason, models)
            if request.commit and loaded.calls.change_set.changed:
                loaded.calls.store(tx)
                micros = sum(new.net_micros - old.net_micros for old, new in changes)
                action = "ledger.reprice" if "rates" in priced_by else "ledger.settle"
                record_change(
                    tx,
                    scope,
                    org_id,
                    action,
                    request.model or "",
                    amount_micros=micros,
                    executions=len(changes),
                )
    cursor = cursor_of(tuple(keys[-1])) if len(found) > len(keys) else None
    return replace(summarize(request.commit, list(models.values()), cursor), prices_version=version)


def _prices_version(tx: Transaction) -> str:
    books, last_no = read_installation(tx), tx.value(select(func.max(price_table.c.price_no)))
    markups = tx.rows(select(markup_table).order_by(*markup_table.primary_key))
    parts = (last_no, terms_of(books), books.catalogue_sha256, list(map(tuple, markups)))
    return f"{digest64(parts) % 2**64:016x}"


def _unsaved(scope: Scope, request: PricingRequest, calendar: Calendar) -> list[OwnPrice]:
    if (price := request.with_price) is None:
        return []
    scope.require()
    if request.commit:
        raise BadInput("with_price: is only for a preview; add the price first")
    check_price("with_price", price)
    from_ms = calendar.parse("with_price.effective_from", price.effective_from)
    return [OwnPrice(2**62, msgspec.json.encode(replace(price, effective_from=from_ms)).decode())]


def _reprice(
    tx: Transaction,
    loaded: Loaded,
    page: Sequence[Execution],
    reason: str | None,
    models: dict[str, ModelChange],
) -> list[tuple[Execution, Execution]]:
    """Return the changes that show in the totals. A witness that is set aside may count later."""
    prices, calls = loaded.prices, loaded.calls
    events = events_of(tx, [e for e in page if may_report_amount(e, prices)])
    loaded.change_each(
        page, lambda e: repriced(e, events.get(e.fact_id), prices), "pricing", reason
    )
    pairs = ((calls.before[fact_id], new) for fact_id, new in calls.change_set.changed.items())
    changes = [(old, new) for old, new in pairs if not (old.exclusion and new.exclusion)]
    for old, new in changes:
        model = models.setdefault(old.dimensions.model, ModelChange(old.dimensions.model))
        model.executions += not new.exclusion
        model.before_micros += old.net_micros
        model.after_micros += new.net_micros
    for e in (calls.latest(e.fact_id) for e in page):
        if e.priced_by == "unpriced" and not e.exclusion:
            name = e.dimensions.model
            models.setdefault(name, ModelChange(name)).without_price += 1
    return changes


def summarize(committed: bool, parts: list[ModelChange], cursor: str | None) -> PricingResult:
    """One result from any number of rows for each model."""
    models: dict[str, ModelChange] = {}
    for part in sorted(parts, key=lambda part: part.model):
        model = models.setdefault(part.model, ModelChange(part.model))
        model.executions += part.executions
        model.before_micros += part.before_micros
        model.after_micros += part.after_micros
        model.without_price += part.without_price
    return PricingResult(
        committed,
        sum(part.executions for part in parts),
        sum(part.after_micros - part.before_micros for part in parts),
        sum(part.without_price for part in parts),
        list(models.values()),
        cursor,
    )

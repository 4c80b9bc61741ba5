"""Sets and lists an org's markups. A change applies to what is priced from then on."""

from meterbook.books.admin.budgets import check_id
from meterbook.books.prices.markups import count_markups, delete_markup, markups_of, store_markup
from meterbook.core.converting import check_struct
from meterbook.core.errors import BadInput, Conflict, NotFound
from meterbook.core.money import check_decimal, plain
from meterbook.core.paging import Page, Paging
from meterbook.core.prices.markups import NAMED, Markup
from meterbook.core.prices.own_price import DECIMAL_PLACES_MAX, MULTIPLIER_MAX
from meterbook.core.scope import Scope
from meterbook.core.tags import TAG_PREFIX, is_tag
from meterbook.core.text import Name, check_name
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.erasures import refuse_erased
from meterbook.storage.installation import note_new_policy, read_installation
from meterbook.storage.log.head import lock_head
from meterbook.storage.transaction import Transaction

MARKUPS_MAX = 10_000


class MarkupRequest(Markup, kw_only=True):
    org_id: Name | None = None


class StoredMarkup(Markup, kw_only=True):
    id: str
    org_id: str


def set_markup(db: Database, scope: Scope, markup_id: str, request: MarkupRequest) -> StoredMarkup:
    """Make it, or replace it whole."""
    org_id = scope.administered(request.org_id)
    check_id(markup_id)
    _check(request)
    with db.write() as tx:
        # Under the log's lock, a markup falls wholly before or after each page of the projector.
        lock_head(tx)
        note_new_policy(tx)
        refuse_erased(tx, org_id, request.where.get("account", ()))
        from_ms = read_installation(tx).calendar.parse("effective_from", request.effective_from)
        markup = Markup(
            multiplier=plain(request.multiplier), effective_from=from_ms, where=request.where
        )
        store_markup(tx, org_id, markup_id, markup)
        if count_markups(tx, org_id) > MARKUPS_MAX:
            raise Conflict(f"an org has at most {MARKUPS_MAX:,} markups")
        stored = _item(tx, org_id, markup_id, markup)
        details = {name: getattr(stored, name) for name in Markup.__struct_fields__}
        record_change(tx, scope, org_id, "markup.set", markup_id, **details)
    return stored


def remove_markup(db: Database, scope: Scope, org_id: str | None, markup_id: str) -> None:
    org_id = scope.administered(org_id)
    with db.write() as tx:
        lock_head(tx)
        note_new_policy(tx)
        if not delete_markup(tx, org_id, check_name("id", markup_id)):
            raise NotFound("id: there is no such markup")
        record_change(tx, scope, org_id, "markup.remove", markup_id)


def get_markup(db: Database, scope: Scope, org_id: str | None, markup_id: str) -> StoredMarkup:
    org_id = scope.viewed(org_id)
    with db.read() as tx:
        if (markup := markups_of(tx, org_id).get(markup_id)) is None:
            raise NotFound("id: there is no such markup")
        return _item(tx, org_id, markup_id, markup)


def list_markups(
    db: Database, scope: Scope, org_id: str | None, paging: Paging
) -> Page[StoredMarkup]:
    org_id = scope.viewed(org_id)
    with db.read() as tx:
        stored = markups_of(tx, org_id)
        ids, cursor = paging.take_ids(stored)
        return Page([_item(tx, org_id, each, stored[each]) for each in ids], cursor)


def _item(tx: Transaction, org_id: str, markup_id: str, markup: Markup) -> StoredMarkup:
    since = read_installation(tx).calendar.local(int(markup.effective_from)).isoformat()
    return StoredMarkup(
        id=markup_id,
        org_id=org_id,
        multiplier=markup.multiplier,
        effective_from=since,
        where=markup.where,
    )


def _check(markup: Markup) -> None:
    check_struct(markup)
    check_decimal("multiplier", markup.multiplier, MULTIPLIER_MAX, DECIMAL_PLACES_MAX)
    for name, values in markup.where.items():
        if name not in NAMED and not (name.startswith(TAG_PREFIX) and is_tag(name)):
            raise BadInput(f"where: {name[:40]!r} is not one of {', '.join(NAMED)} or tag.NAME")
        for value in values:
            check_name(f"where.{name}", value)

"""The routes that administer the books."""

from typing import Literal

from msgspec import Struct

from meterbook.books.access import tokens
from meterbook.books.admin import assigning, entries, repricing, reviews, setting_back
from meterbook.books.owners import directory, names
from meterbook.books.prices import catalogue_terms, operator_prices
from meterbook.books.prices.catalogue_update import CatalogueUpdate
from meterbook.books.quotas import snapshots
from meterbook.core.paging import Page
from meterbook.core.scope import READERS
from meterbook.core.text import Id, Name
from meterbook.ingest.collector import dead_letters
from meterbook.ops import keys
from meterbook.reports.stats.query import RangeSelection, When, make_query
from meterbook.server.api.inputs import Listing, OrgListing
from meterbook.server.api.node import Call
from meterbook.server.api.routing import Router
from meterbook.storage.ledger import EntryItem

router = Router("query")


class QuotaListing(OrgListing, kw_only=True):
    upstream: str
    start: When | None = None
    end: When | None = None


class PriceListing(Listing, kw_only=True):
    model: str | None = None


class Typed(Struct, kw_only=True):
    kind: Literal["account", "team", "key", "upstream", "provider", "project"]
    text: Id
    org_id: Name | None = None


@router.route("POST", "/v1/ledger/entries", "admin")
def post_entry(call: Call, body: entries.EntryRequest) -> EntryItem:
    """Book a top-up, an adjustment or a refund, once for each `entry_id`."""
    return entries.post_entry(call.db, call.scope, body, call.node.clock)


@router.route("POST", "/v1/ledger/settle", "admin")
def settle_unpriced(call: Call, body: repricing.PricingRequest) -> repricing.PricingResult:
    """Price the usage that had no price. A preview unless `commit` is true."""
    return repricing.settle_unpriced(call.db, call.scope, body, call.node.clock)


@router.route("POST", "/v1/ledger/reprice", "admin")
def reprice_range(call: Call, body: repricing.PricingRequest) -> repricing.PricingResult:
    """Price a range again, by corrections. A preview unless `commit` is true."""
    return repricing.reprice_range(call.db, call.scope, body, call.node.clock)


@router.route("POST", "/v1/ledger/set-back")
def set_back(call: Call, body: setting_back.SetBackRequest) -> setting_back.SetBack:
    """Mend what was booked while a clock was ahead. A preview unless `commit` is true."""
    return setting_back.set_back(call.db, call.scope, body, call.node.clock)


@router.route("POST", "/v1/prices")
def add_prices(call: Call, body: operator_prices.PriceList) -> operator_prices.PricesAdded:
    """Add dated prices, all or none. No settled amount changes."""
    return operator_prices.add_prices(call.db, call.scope, body.prices, call.now_ms)


@router.route("GET", "/v1/prices")
def list_prices(call: Call, params: PriceListing) -> Page[operator_prices.PriceItem]:
    """The operator's prices, in the order they were added."""
    return operator_prices.list_prices(call.db, call.scope, params.model, params.paging)


@router.route("GET", "/v1/prices/catalogue")
def get_catalogue_terms(call: Call) -> catalogue_terms.CatalogueTerms:
    """The markup and the exchange rate applied to the catalogue."""
    return catalogue_terms.catalogue_terms(call.db, call.scope)


@router.route("PUT", "/v1/prices/catalogue")
def set_catalogue_terms(
    call: Call, body: catalogue_terms.CatalogueTerms
) -> catalogue_terms.CatalogueTerms:
    """Set the markup and the exchange rate for usage priced from now on."""
    return catalogue_terms.set_catalogue_terms(call.db, call.scope, body)


@router.route("POST", "/v1/prices/update")
def update_catalogue(call: Call) -> CatalogueUpdate:
    """Fetch the catalogue from `catalogue_url`, and store it if it is newer. No amount changes."""
    from meterbook.books.prices.catalogue_store import download, store_catalogue

    content = download(call.node.settings.catalogue_url)
    return store_catalogue(call.db, call.scope, content, call.now_ms)


@router.route("POST", "/v1/tokens", "admin")
def create_token(call: Call, body: tokens.TokenRequest) -> tokens.NewToken:
    """Make a token. It is shown this once."""
    return tokens.create_token(call.db, call.scope, body, call.now_ms)


@router.route("GET", "/v1/tokens", "admin")
def list_tokens(call: Call, params: OrgListing) -> Page[tokens.TokenItem]:
    """Tokens, without their secrets."""
    return tokens.list_tokens(call.db, call.scope, params.org_id, params.paging)


@router.route("DELETE", "/v1/tokens/{token_id}", "admin", status=204)
def revoke_token(call: Call, token_id: str) -> None:
    """Revoke a token, at once and on every node."""
    tokens.revoke_token(call.db, call.scope, token_id)


@router.route("GET", "/v1/reviews", "admin", "viewer")
def list_reviews(call: Call, params: OrgListing) -> Page[reviews.ReviewItem]:
    """Executions whose owner is in doubt."""
    return reviews.list_reviews(call.db, call.scope, params.org_id, params.paging)


@router.route("POST", "/v1/reviews/resolve", "admin")
def resolve_review(call: Call, body: reviews.Resolution) -> reviews.ReviewItem:
    """Bill an execution to an account or to the org, or dismiss it."""
    return reviews.resolve_review(call.db, call.scope, body, call.node.clock)


@router.route("POST", "/v1/reviews/rejudge", "admin")
def rejudge_key(call: Call, body: reviews.RejudgeRequest) -> reviews.Rejudged:
    """Judge a key's open reviews again, after its control events have arrived."""
    return reviews.rejudge_key(call.db, call.scope, body, call.node.clock)


@router.route("POST", "/v1/keys/assign", "admin")
def assign_key(call: Call, body: assigning.Assignment) -> assigning.Assigned:
    """Give a key an owner from some time on, and move its past spend there."""
    return keys.assign_key(call.db, call.scope, body, call.node.clock)


@router.route("GET", "/v1/dead-letters", "admin", "viewer")
def list_dead_letters(call: Call, params: OrgListing) -> Page[dead_letters.DeadLetter]:
    """Stored events that could not be projected."""
    return dead_letters.list_dead_letters(call.db, call.scope, params.org_id, params.paging)


@router.route("POST", "/v1/dead-letters/replay", "admin")
def replay_dead_letters(call: Call, body: dead_letters.ReplayRequest) -> dead_letters.Replayed:
    """Give dead letters back to the projector."""
    return dead_letters.replay_dead_letters(call.db, call.scope, body, call.now_ms)


@router.route("POST", "/v1/directory", "admin")
def change_directory(call: Call, body: directory.Changes) -> directory.Changed:
    """Set display names and teams, all or none."""
    return directory.change_directory(call.db, call.scope, body, call.node.clock)


@router.route("GET", "/v1/directory", *READERS)
def list_directory(call: Call, params: OrgListing) -> Page[directory.DirectoryEntry]:
    """Display names and teams, those of deleted things included."""
    return directory.list_directory(call.db, call.scope, params.org_id, params.paging)


@router.route("GET", "/ui/names", "admin", "viewer")
def match_name(call: Call, params: Typed) -> names.Match:
    """Whom some typed text means, or the known names nearest to it."""
    org_id = call.scope.viewed(params.org_id)
    with call.db.read() as tx:
        return names.Known(tx, org_id, params.kind).match(params.text)


@router.route("POST", "/v1/quotas", "admin")
def add_quota_snapshots(call: Call, body: snapshots.Snapshots) -> snapshots.Stored:
    """Record what was left of upstreams' quotas, all or none."""
    return snapshots.add_snapshots(call.db, call.scope, body, call.now_ms)


@router.route("GET", "/v1/quotas", "admin", "viewer")
def list_quotas(call: Call, params: OrgListing) -> Page[snapshots.Snapshot]:
    """Each upstream's latest snapshot."""
    return snapshots.latest_quotas(call.db, call.scope, params.org_id, params.paging)


@router.route("GET", "/v1/quotas/history", "admin", "viewer")
def list_quota_history(call: Call, params: QuotaListing) -> Page[snapshots.Snapshot]:
    """One upstream's snapshots, newest first."""
    selection = RangeSelection(org_id=params.org_id, start=params.start, end=params.end)
    with call.db.read() as tx:
        query = make_query(tx, call.scope, selection, call.now_ms)
    within = (query.start_ms, query.end_ms)
    return snapshots.quota_history(
        call.db, call.scope, params.org_id, params.upstream, within, params.paging
    )

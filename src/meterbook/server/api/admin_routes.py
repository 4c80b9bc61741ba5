"""The routes that administer the books."""

from meterbook.books.access import tokens
from meterbook.books.admin import assigning, entries, markups, repricing, reviews, setting_back
from meterbook.books.owners import directory
from meterbook.books.prices import catalogue_terms, operator_prices
from meterbook.books.prices.catalogue_update import CatalogueUpdate
from meterbook.books.quotas import snapshots
from meterbook.core.paging import Page
from meterbook.core.scope import READERS
from meterbook.ingest.collector import dead_letters
from meterbook.ops import keys
from meterbook.reports.stats.query import RangeSelection, When, make_query
from meterbook.server.api.inputs import InOrg, Listing, OrgListing
from meterbook.server.api.node import Context
from meterbook.server.api.routing import Router
from meterbook.storage.ledger import EntryItem

router = Router("query")


class QuotaListing(OrgListing, kw_only=True):
    upstream: str
    start: When | None = None
    end: When | None = None


class PriceListing(Listing, kw_only=True):
    model: str | None = None


@router.route("POST", "/v1/ledger/entries", "admin")
def post_entry(context: Context, body: entries.EntryRequest) -> EntryItem:
    """Book a top-up, an adjustment or a refund, once for each `entry_id`."""
    return entries.post_entry(context.db, context.scope, body, context.node.clock)


@router.route("POST", "/v1/ledger/settle", "admin")
def settle_unpriced(context: Context, body: repricing.PricingRequest) -> repricing.PricingResult:
    """Price the usage that had no price. A preview unless `commit` is true."""
    return repricing.settle_unpriced(context.db, context.scope, body, context.node.clock)


@router.route("POST", "/v1/ledger/reprice", "admin")
def reprice_range(context: Context, body: repricing.PricingRequest) -> repricing.PricingResult:
    """Price a range again, by corrections. A preview unless `commit` is true."""
    return repricing.reprice_range(context.db, context.scope, body, context.node.clock)


@router.route("POST", "/v1/ledger/set-back")
def set_back(context: Context, body: setting_back.SetBackRequest) -> setting_back.SetBack:
    """Mend what was booked while a clock was ahead. A preview unless `commit` is true."""
    return setting_back.set_back(context.db, context.scope, body, context.node.clock)


@router.route("POST", "/v1/prices")
def add_prices(context: Context, body: operator_prices.PriceList) -> operator_prices.PricesAdded:
    """Add dated prices, all or none. No settled amount changes."""
    return operator_prices.add_prices(context.db, context.scope, body.prices, context.now_ms)


@router.route("GET", "/v1/prices")
def list_prices(context: Context, params: PriceListing) -> Page[operator_prices.PriceItem]:
    """The operator's prices, in the order they were added."""
    return operator_prices.list_prices(context.db, context.scope, params.model, params.paging)


@router.route("GET", "/v1/prices/catalogue")
def get_catalogue_terms(context: Context) -> catalogue_terms.CatalogueTerms:
    """The markup and the exchange rate applied to the catalogue."""
    return catalogue_terms.catalogue_terms(context.db, context.scope)


@router.route("PUT", "/v1/prices/catalogue")
def set_catalogue_terms(
    context: Context, body: catalogue_terms.CatalogueTerms
) -> catalogue_terms.CatalogueTerms:
    """Set the markup and the exchange rate for usage priced from now on."""
    return catalogue_terms.set_catalogue_terms(context.db, context.scope, body)


@router.route("POST", "/v1/prices/update")
def update_catalogue(context: Context) -> CatalogueUpdate:
    """Fetch the catalogue from `catalogue_url`, and store it if it is newer. No amount changes."""
    from meterbook.books.prices.catalogue_store import download, store_catalogue

    content = download(context.node.settings.catalogue_url)
    return store_catalogue(context.db, context.scope, content, context.now_ms)


@router.route("PUT", "/v1/markups/{markup_id}", "admin")
def set_markup(
    context: Context, markup_id: str, body: markups.MarkupRequest
) -> markups.StoredMarkup:
    """Make a markup, or replace it whole. No settled amount changes."""
    return markups.set_markup(context.db, context.scope, markup_id, body)


@router.route("GET", "/v1/markups", "admin", "viewer")
def list_markups(context: Context, params: OrgListing) -> Page[markups.StoredMarkup]:
    """The markups, which turn a call's cost into its amount."""
    return markups.list_markups(context.db, context.scope, params.org_id, params.paging)


@router.route("GET", "/v1/markups/{markup_id}", "admin", "viewer")
def get_markup(context: Context, markup_id: str, params: InOrg) -> markups.StoredMarkup:
    """One markup."""
    return markups.get_markup(context.db, context.scope, params.org_id, markup_id)


@router.route("DELETE", "/v1/markups/{markup_id}", "admin", status=204)
def remove_markup(context: Context, markup_id: str, params: InOrg) -> None:
    """Remove a markup. No settled amount changes."""
    markups.remove_markup(context.db, context.scope, params.org_id, markup_id)


@router.route("POST", "/v1/tokens", "admin")
def create_token(context: Context, body: tokens.TokenRequest) -> tokens.NewToken:
    """Make a token. It is shown this once."""
    return tokens.create_token(context.db, context.scope, body, context.now_ms)


@router.route("GET", "/v1/tokens", "admin")
def list_tokens(context: Context, params: OrgListing) -> Page[tokens.TokenItem]:
    """Tokens, without their secrets."""
    return tokens.list_tokens(context.db, context.scope, params.org_id, params.paging)


@router.route("DELETE", "/v1/tokens/{token_id}", "admin", status=204)
def revoke_token(context: Context, token_id: str) -> None:
    """Revoke a token, at once and on every node."""
    tokens.revoke_token(context.db, context.scope, token_id)


@router.route("GET", "/v1/reviews", "admin", "viewer")
def list_reviews(context: Context, params: OrgListing) -> Page[reviews.ReviewItem]:
    """Executions whose owner is in doubt."""
    return reviews.list_reviews(context.db, context.scope, params.org_id, params.paging)


@router.route("POST", "/v1/reviews/resolve", "admin")
def resolve_review(context: Context, body: reviews.Resolution) -> reviews.ReviewItem:
    """Bill an execution to an account or to the org, or dismiss it."""
    return reviews.resolve_review(context.db, context.scope, body, context.node.clock)


@router.route("POST", "/v1/reviews/rejudge", "admin")
def rejudge_key(context: Context, body: reviews.RejudgeRequest) -> reviews.Rejudged:
    """Judge a key's open reviews again, after its control events have arrived."""
    return reviews.rejudge_key(context.db, context.scope, body, context.node.clock)


@router.route("POST", "/v1/keys/assign", "admin")
def assign_key(context: Context, body: assigning.Assignment) -> assigning.Assigned:
    """Give a key an owner from some time on, and move its past spend there."""
    return keys.assign_key(context.db, context.scope, body, context.node.clock)


@router.route("GET", "/v1/dead-letters", "admin", "viewer")
def list_dead_letters(context: Context, params: OrgListing) -> Page[dead_letters.DeadLetter]:
    """Stored events that could not be projected."""
    return dead_letters.list_dead_letters(context.db, context.scope, params.org_id, params.paging)


@router.route("POST", "/v1/dead-letters/replay", "admin")
def replay_dead_letters(
    context: Context, body: dead_letters.ReplayRequest
) -> dead_letters.Replayed:
    """Give dead letters back to the projector."""
    return dead_letters.replay_dead_letters(context.db, context.scope, body, context.now_ms)


@router.route("POST", "/v1/directory", "admin")
def change_directory(context: Context, body: directory.Changes) -> directory.Changed:
    """Set display names and teams, all or none."""
    return directory.change_directory(context.db, context.scope, body, context.node.clock)


@router.route("GET", "/v1/directory", *READERS)
def list_directory(context: Context, params: OrgListing) -> Page[directory.DirectoryEntry]:
    """Display names and teams, those of deleted things included."""
    return directory.list_directory(context.db, context.scope, params.org_id, params.paging)


@router.route("POST", "/v1/quotas", "admin")
def add_quota_snapshots(context: Context, body: snapshots.Snapshots) -> snapshots.Stored:
    """Record what was left of upstreams' quotas, all or none."""
    return snapshots.add_snapshots(context.db, context.scope, body, context.now_ms)


@router.route("GET", "/v1/quotas", "admin", "viewer")
def list_quotas(context: Context, params: OrgListing) -> Page[snapshots.Snapshot]:
    """Each upstream's latest snapshot."""
    return snapshots.latest_quotas(context.db, context.scope, params.org_id, params.paging)


@router.route("GET", "/v1/quotas/history", "admin", "viewer")
def list_quota_history(context: Context, params: QuotaListing) -> Page[snapshots.Snapshot]:
    """One upstream's snapshots, newest first."""
    selection = RangeSelection(org_id=params.org_id, start=params.start, end=params.end)
    with context.db.read() as tx:
        query = make_query(tx, context.scope, selection, context.now_ms)
    within = (query.start_ms, query.end_ms)
    return snapshots.quota_history(
        context.db, context.scope, params.org_id, params.upstream, within, params.paging
    )

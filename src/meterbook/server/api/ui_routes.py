"""The routes that only the dashboard needs. They keep the access rules, but promise nothing."""

from msgspec import Struct

from meterbook.books.admin import assigning
from meterbook.core.paging import Page
from meterbook.core.scope import READERS
from meterbook.ingest.collector import dead_letters
from meterbook.reports.budgets import refusals
from meterbook.reports.explain import Explanation, explain_request
from meterbook.reports.insights import sessions
from meterbook.reports.stats import stacks, viewer
from meterbook.reports.stats.query import RangeSelection, make_query
from meterbook.server.api.inputs import OrgListing
from meterbook.server.api.node import Context
from meterbook.server.api.routing import Router
from meterbook.storage.sessions import tag_names

router = Router("query")


class OfEvent(Struct, kw_only=True):
    event_id: str
    org_id: str | None = None


@router.route("GET", "/ui/viewer", *READERS, "user")
def get_viewer(context: Context) -> viewer.Viewer:
    """Who is signed in, and what is true of the whole installation."""
    node = context.node
    return viewer.describe_viewer(
        context.reader, context.scope, node.settings, node.proxy_urls, node.has_provider_key
    )


@router.route("GET", "/ui/refusals", *READERS, "user")
def get_refusals(context: Context) -> list[refusals.Refusal]:
    """Why a user's calls are being refused, and until when."""
    return refusals.refusals(context.db, context.scope, context.now_ms)


@router.route("GET", "/ui/stacks", *READERS, "user")
def get_stacks(context: Context, params: stacks.StackSelection) -> stacks.Stacks:
    """One measure over time, split among the largest values of a dimension."""
    return stacks.stacks(context.reader, context.scope, params, context.now_ms)


@router.route("GET", "/ui/explanation", *READERS)
def get_explanation(context: Context, params: OfEvent) -> Explanation:
    """The rates, arithmetic and entries behind the request that an event belongs to."""
    return explain_request(context.reader, context.scope, params.org_id, params.event_id)


@router.route("GET", "/ui/conflicts", "admin", "viewer")
def list_conflicts(context: Context, params: OrgListing) -> Page[dead_letters.ConflictingCopy]:
    """Copies that disagreed with the event already stored, beside it."""
    return dead_letters.list_conflicts(context.db, context.scope, params.org_id, params.paging)


@router.route("GET", "/ui/key-owners", "admin", "viewer")
def list_key_owners(context: Context, params: OrgListing) -> Page[assigning.Owner]:
    """Who owns each key that has been issued or assigned."""
    return assigning.list_owners(
        context.db, context.scope, params.org_id, params.paging, context.now_ms
    )


@router.route("GET", "/ui/sessions", *READERS, "user")
def get_sessions(context: Context, params: RangeSelection) -> sessions.Sessions:
    """The costliest sessions, each with its owner and its times."""
    return sessions.costliest_sessions(context.reader, context.scope, params, context.now_ms)


@router.route("GET", "/ui/tags", *READERS, "user")
def get_tags(context: Context, params: RangeSelection) -> list[str]:
    """The names of the tags that are in use: from `start` if it is given, and up to `end`."""
    with context.reader.read() as tx:
        query = make_query(tx, context.scope, params, context.now_ms)
        within = (query.start_ms if params.start else 0, query.end_ms)
        return tag_names(tx, query.org_ids[0], query.filters, within)

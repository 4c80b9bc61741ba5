"""The routes that answer questions."""

from msgspec import Struct

from meterbook.api.node import Call
from meterbook.api.routing import Router
from meterbook.billing.ledger import EntryItem
from meterbook.explain import Explanation, explain_request
from meterbook.paging import Page
from meterbook.stats import aikey, analysis, diagnostics, ledger, overview, requests

router = Router("query")


class OfOrg(Struct, kw_only=True):
    org_id: str | None = None


class OfEvent(OfOrg, kw_only=True):
    event_id: str


@router.route("GET", "/v1/stats/overview", "admin", "user")
def get_overview(call: Call, params: overview.OverviewSelection) -> overview.Overview:
    """Totals, and the same figures for every hour or day."""
    return overview.overview(call.db, call.scope, params, call.now_ms)


@router.route("GET", "/v1/stats/analysis", "admin", "user")
def get_analysis(call: Call, params: analysis.AnalysisSelection) -> analysis.Analysis:
    """Usage by one or two dimensions. The rows and `other` add up to the totals."""
    return analysis.analysis(call.db, call.scope, params, call.now_ms)


@router.route("GET", "/v1/stats/events", "admin", "user")
def list_requests(call: Call, params: requests.RequestSelection) -> requests.RequestPage:
    """Requests, newest first."""
    return requests.list_requests(call.db, call.scope, params, call.now_ms)


@router.route("GET", "/v1/stats/diagnostics", "admin")
def get_diagnostics(call: Call, params: OfOrg) -> diagnostics.Diagnostics:
    """Whether the books are caught up, and what is outside their totals."""
    return diagnostics.diagnostics(call.db, call.scope, params.org_id)


@router.route("GET", "/v1/ledger/entries", "admin", "user")
def list_entries(call: Call, params: ledger.EntrySelection) -> Page[EntryItem]:
    """Ledger entries, newest first."""
    return ledger.list_entries(call.db, call.scope, params, call.now_ms)


@router.route("GET", "/v1/ledger/balances", "admin", "user")
def list_balances(call: Call, params: ledger.BalanceSelection) -> Page[ledger.Balance]:
    """Each account's balance, over all time."""
    return ledger.list_balances(call.db, call.scope, params)


@router.route("GET", "/v1/explanation", "admin")
def get_explanation(call: Call, params: OfEvent) -> Explanation:
    """The rates, arithmetic and entries behind the request that an event belongs to."""
    return explain_request(call.db, call.scope, params.org_id, params.event_id)


def _add_usage_route(name: str, view: aikey.View) -> None:
    def get_usage(call: Call, params: aikey.UsageSelection) -> list[aikey.UsageRow]:
        """Tokens and requests, in the shape that aikey's dashboard reads."""
        return aikey.usage_view(call.db, call.scope, view, params, call.now_ms)

    get_usage.__name__ = "get_usage_" + name.replace("/", "_").replace("-", "_")
    router.route("GET", f"/v1/usage/{name}", "admin")(get_usage)


for _name, _view in aikey.VIEWS.items():
    _add_usage_route(_name, _view)

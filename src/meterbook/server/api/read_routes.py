"""The routes that answer questions."""

from meterbook.core.paging import Page
from meterbook.core.scope import READERS
from meterbook.reports.insights import change, forecast, kinds, sessions
from meterbook.reports.stats import (
    aikey,
    analysis,
    diagnostics,
    health,
    latency,
    ledger,
    overview,
    rankings,
    requests,
)
from meterbook.reports.stats.query import RangeSelection, Selection
from meterbook.server.api.node import Call
from meterbook.server.api.routing import Router
from meterbook.storage.ledger import EntryItem

router = Router("query")


@router.route("GET", "/v1/stats/overview", *READERS, "user")
def get_overview(call: Call, params: overview.OverviewSelection) -> overview.Overview:
    """Totals, and the same figures for every hour or day."""
    return overview.overview(call.reader, call.scope, params, call.now_ms)


@router.route("GET", "/v1/stats/analysis", *READERS, "user")
def get_analysis(call: Call, params: analysis.AnalysisSelection) -> analysis.Analysis:
    """Usage by one or two dimensions. The rows and `other` add up to the totals."""
    return analysis.analysis(call.reader, call.scope, params, call.now_ms)


@router.route("GET", "/v1/stats/change", *READERS, "user")
def get_change(call: Call, params: change.ChangeSelection) -> change.SpendChange:
    """Why a range cost more or less than the one before it, or than another that is given."""
    return change.spend_change(call.reader, call.scope, params, call.now_ms)


@router.route("GET", "/v1/stats/kinds", *READERS, "user")
def get_kinds(call: Call, params: RangeSelection) -> kinds.Kinds:
    """Spend by kind of token and by unit, and what caching saved."""
    return kinds.spend_by_kind(call.reader, call.scope, params, call.now_ms)


@router.route("GET", "/v1/stats/forecast", *READERS, "user")
def get_forecast(call: Call, params: Selection) -> forecast.Forecast:
    """What this month will cost, with a range."""
    return forecast.forecast(call.reader, call.scope, params, call.now_ms)


@router.route("GET", "/v1/stats/session", *READERS, "user")
def get_session(call: Call, params: RangeSelection) -> sessions.SessionCalls:
    """The calls of the `session` that is named, with their agents and their context."""
    return sessions.session_calls(call.reader, call.scope, params, call.now_ms)


@router.route("GET", "/v1/stats/realtime", *READERS)
def get_realtime(call: Call, params: overview.RealtimeSelection) -> overview.Overview:
    """As the Overview, by minute, up to now."""
    return overview.realtime(call.reader, call.scope, params, call.now_ms)


@router.route("GET", "/v1/stats/activity", *READERS, "user")
def get_activity(call: Call, params: overview.ActivitySelection) -> overview.Overview:
    """As the Overview, over a day, 7 days, 30 days or a year, at a grain that suits it."""
    return overview.activity(call.reader, call.scope, params, call.now_ms)


@router.route("GET", "/v1/stats/latency", *READERS)
def get_latency(call: Call, params: latency.LatencySelection) -> latency.LatencyAnswer:
    """Percentiles of TTFT and latency, and up to 1,000 of the samples."""
    return latency.latency(call.reader, call.scope, params, call.now_ms)


@router.route("GET", "/v1/stats/health", *READERS)
def get_health(call: Call, params: health.HealthSelection) -> health.HealthAnswer:
    """Outcomes, rates and errors: in all, over time, and by one dimension."""
    return health.health(call.reader, call.scope, params, call.now_ms)


@router.route("GET", "/v1/stats/rankings", *READERS)
def get_rankings(call: Call, params: rankings.RankingSelection) -> rankings.Rankings:
    """Accounts, keys, models, upstreams or providers, each with a summary of its use."""
    return rankings.rankings(call.reader, call.scope, params, call.now_ms)


@router.route("GET", "/v1/stats/events", *READERS, "user")
def list_requests(call: Call, params: requests.RequestSelection) -> requests.RequestPage:
    """Requests: the newest, the costliest or the slowest first."""
    return requests.list_requests(call.reader, call.scope, params, call.now_ms)


@router.route("GET", "/v1/stats/diagnostics", "admin", "viewer")
def get_diagnostics(call: Call, params: RangeSelection) -> diagnostics.Diagnostics:
    """Whether the books are caught up, and what is outside their totals."""
    return diagnostics.diagnostics(call.reader, call.scope, params, call.now_ms)


@router.route("GET", "/v1/ledger/entries", *READERS, "user")
def list_entries(call: Call, params: ledger.EntrySelection) -> Page[EntryItem]:
    """Ledger entries, newest first."""
    return ledger.list_entries(call.reader, call.scope, params, call.now_ms)


@router.route("GET", "/v1/ledger/balances", *READERS, "user")
def list_balances(call: Call, params: ledger.BalanceSelection) -> Page[ledger.Balance]:
    """Each account's balance, over all time."""
    return ledger.list_balances(call.reader, call.scope, params)


def _add_usage_route(name: str, view: aikey.View) -> None:
    def get_usage(call: Call, params: aikey.UsageSelection) -> list[aikey.UsageRow]:
        """Tokens and requests, in the shape that aikey's dashboard reads."""
        return aikey.usage_view(call.reader, call.scope, view, params, call.now_ms)

    get_usage.__name__ = "get_usage_" + name.replace("/", "_").replace("-", "_")
    router.route("GET", f"/v1/usage/{name}", "admin")(get_usage)


for _name, _view in aikey.VIEWS.items():
    _add_usage_route(_name, _view)

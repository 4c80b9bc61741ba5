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
from meterbook.server.api.node import Context
from meterbook.server.api.routing import Router
from meterbook.storage.ledger import EntryItem

router = Router("query")


@router.route("GET", "/v1/stats/overview", *READERS, "user")
def get_overview(context: Context, params: overview.OverviewSelection) -> overview.Overview:
    """Totals, and the same figures for every hour or day."""
    return overview.overview(context.reader, context.scope, params, context.now_ms)


@router.route("GET", "/v1/stats/analysis", *READERS, "user")
def get_analysis(context: Context, params: analysis.AnalysisSelection) -> analysis.Analysis:
    """Usage by one or two dimensions. The rows and `other` add up to the totals."""
    return analysis.analysis(context.reader, context.scope, params, context.now_ms)


@router.route("GET", "/v1/stats/change", *READERS, "user")
def get_change(context: Context, params: change.ChangeSelection) -> change.SpendChange:
    """Why a range cost more or less than the one before it, or than another that is given."""
    return change.spend_change(context.reader, context.scope, params, context.now_ms)


@router.route("GET", "/v1/stats/kinds", *READERS, "user")
def get_kinds(context: Context, params: RangeSelection) -> kinds.Kinds:
    """Spend by kind of token and by unit, and what caching saved."""
    return kinds.spend_by_kind(context.reader, context.scope, params, context.now_ms)


@router.route("GET", "/v1/stats/forecast", *READERS, "user")
def get_forecast(context: Context, params: Selection) -> forecast.Forecast:
    """What this month will cost, with a range."""
    return forecast.forecast(context.reader, context.scope, params, context.now_ms)


@router.route("GET", "/v1/stats/session", *READERS, "user")
def get_session(context: Context, params: RangeSelection) -> sessions.SessionCalls:
    """The calls of the `session` that is named, with their agents and their context."""
    return sessions.session_calls(context.reader, context.scope, params, context.now_ms)


@router.route("GET", "/v1/stats/realtime", *READERS)
def get_realtime(context: Context, params: overview.RealtimeSelection) -> overview.Overview:
    """As the Overview, by minute, up to now."""
    return overview.realtime(context.reader, context.scope, params, context.now_ms)


@router.route("GET", "/v1/stats/activity", *READERS, "user")
def get_activity(context: Context, params: overview.ActivitySelection) -> overview.Overview:
    """As the Overview, over a day, 7 days, 30 days or a year, at a grain that suits it."""
    return overview.activity(context.reader, context.scope, params, context.now_ms)


@router.route("GET", "/v1/stats/latency", *READERS)
def get_latency(context: Context, params: latency.LatencySelection) -> latency.LatencyAnswer:
    """Percentiles of TTFT and latency, and up to 1,000 of the samples."""
    return latency.latency(context.reader, context.scope, params, context.now_ms)


@router.route("GET", "/v1/stats/health", *READERS)
def get_health(context: Context, params: health.HealthSelection) -> health.HealthAnswer:
    """Outcomes, rates and errors: in all, over time, and by one dimension."""
    return health.health(context.reader, context.scope, params, context.now_ms)


@router.route("GET", "/v1/stats/rankings", *READERS)
def get_rankings(context: Context, params: rankings.RankingSelection) -> rankings.Rankings:
    """Accounts, keys, models, upstreams or providers, each with a summary of its use."""
    return rankings.rankings(context.reader, context.scope, params, context.now_ms)


@router.route("GET", "/v1/stats/events", *READERS, "user")
def list_requests(context: Context, params: requests.RequestSelection) -> requests.RequestPage:
    """Requests: the newest, the costliest or the slowest first."""
    return requests.list_requests(context.reader, context.scope, params, context.now_ms)


@router.route("GET", "/v1/stats/diagnostics", "admin", "viewer")
def get_diagnostics(context: Context, params: RangeSelection) -> diagnostics.Diagnostics:
    """Whether the books are caught up, and what is outside their totals."""
    return diagnostics.diagnostics(context.reader, context.scope, params, context.now_ms)


@router.route("GET", "/v1/ledger/entries", *READERS, "user")
def list_entries(context: Context, params: ledger.EntrySelection) -> Page[EntryItem]:
    """Ledger entries, newest first."""
    return ledger.list_entries(context.reader, context.scope, params, context.now_ms)


@router.route("GET", "/v1/ledger/balances", *READERS, "user")
def list_balances(context: Context, params: ledger.BalanceSelection) -> Page[ledger.Balance]:
    """Each account's balance, over all time."""
    return ledger.list_balances(context.reader, context.scope, params, context.now_ms)


def _add_usage_route(name: str, view: aikey.View) -> None:
    def get_usage(context: Context, params: aikey.UsageSelection) -> list[aikey.UsageRow]:
        """Tokens and requests, in the shape that aikey's dashboard reads."""
        return aikey.usage_view(context.reader, context.scope, view, params, context.now_ms)

    get_usage.__name__ = "get_usage_" + name.replace("/", "_").replace("-", "_")
    router.route("GET", f"/v1/usage/{name}", "admin")(get_usage)


for _name, _view in aikey.VIEWS.items():
    _add_usage_route(_name, _view)

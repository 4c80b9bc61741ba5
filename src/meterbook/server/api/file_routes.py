"""The routes that can answer with a file."""

from collections.abc import Callable
from typing import Literal, get_args

from meterbook.core.scope import READERS, Kind
from meterbook.reports import prometheus
from meterbook.reports.exports import sheets
from meterbook.reports.exports.formats import File, Format, stream_json
from meterbook.reports.exports.sheets import export_statement
from meterbook.reports.stats.parties import StatementSelection
from meterbook.reports.stats.statement import Statement, statement
from meterbook.server.api.node import Context
from meterbook.server.api.routing import Router

router = Router("query")
EXPORT_DAYS_MAX = 366


class StatementRequest(StatementSelection, kw_only=True):
    format: Literal["json", "csv", "jsonl"] = "json"


@router.route(
    "GET", "/v1/statement", *READERS, "user", documented_answer=Statement, files=("csv", "jsonl")
)
def get_statement(context: Context, params: StatementRequest) -> File:
    """A month's usage and fixed costs, between its opening and closing balances."""
    answer = statement(context.reader, context.scope, params, context.now_ms)
    if params.format == "json":
        return stream_json(answer, "lines")
    return export_statement(context.scope, answer, params.format)


@router.route("GET", "/v1/stats/prometheus", *READERS, media_types=(prometheus.MEDIA_TYPE,))
def get_prometheus(context: Context, params: prometheus.ScrapeSelection) -> File:
    """This month's spend, requests and tokens by team, provider and model, and the budgets."""
    return prometheus.scrape(context.reader, context.scope, params, context.now_ms)


def _add_export_route(prefix: str, what: sheets.What, days_max: int | None) -> Callable[..., File]:
    def export(context: Context, params: sheets.ExportSelection) -> File:
        """A download. Under /v1, it covers at most 366 days."""
        return sheets.export(context.reader, context.scope, what, params, context.now_ms, days_max)

    export.__name__ = f"export_{what}" + "_of_any_range" * (not days_max)
    roles: tuple[Kind, ...] = READERS if what in ("executions", "focus") else (*READERS, "user")
    return router.route("GET", f"{prefix}/exports/{what}", *roles, files=get_args(Format))(export)


for _what in get_args(sheets.What):
    _add_export_route("/v1", _what, EXPORT_DAYS_MAX)
EXPORTS = {what: _add_export_route("/ui", what, None) for what in get_args(sheets.What)}

"""`report`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from meterbook.cli.options import (
    By,
    Data,
    Database,
    End,
    Json,
    Org,
    Start,
    Where,
    books,
    checked,
    pairs,
    text,
)
from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.errors import BadInput

if TYPE_CHECKING:
    from meterbook.reports.stats.analysis import Analysis
    from meterbook.reports.stats.figures import Measures
    from meterbook.reports.stats.query import AnswerMeta
    from meterbook.storage.database import Database as Books


def report(
    org: Org = None,
    start: Start = None,
    end: End = None,
    by: By = None,
    where: Where = None,
    limit: Annotated[int, typer.Option(metavar="N", help="Rows shown with --by.")] = 50,
    tz: Annotated[str | None, text("ZONE", "Count days in this zone.")] = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Say why it differs from before.")
    ] = False,
    against: Annotated[
        tuple[str, str] | None, text("START END", "Compare with this range.")
    ] = None,
    kinds: Annotated[bool, typer.Option("--kinds", help="By kind of token and by unit.")] = False,
    forecast: Annotated[
        bool, typer.Option("--forecast", help="What this month will cost.")
    ] = False,
    session: Annotated[str | None, text("ID", "The calls of one session.")] = None,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show spend and usage, by day or by a dimension. Default: the last 30 days."""
    from meterbook.cli.output import print_json
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ops.printed_ids import with_whole_ids
    from meterbook.reports.stats.analysis import Analysis, AnalysisSelection, analysis
    from meterbook.reports.stats.overview import Overview, OverviewSelection, overview

    given = {
        "org_id": org,
        "start": start,
        "end": end,
        "tz": tz,
        "filters": pairs("--where", where),
    }
    views = {
        "--by": by,
        "--compare": compare or against,
        "--kinds": kinds,
        "--forecast": forecast,
        "--session": session,
    }
    if len(chosen := [name for name, is_given in views.items() if is_given]) > 1:
        raise BadInput(f"{' and '.join(chosen)}: give only one")
    if chosen and not by:
        with books(data, database) as db:
            _print_insight(db, chosen[0], given, against, session, json)
        return
    answer: Analysis | Overview
    with books(data, database) as db:
        if by is None:
            answer = overview(
                db, SERVICE, with_whole_ids(db, org, checked(OverviewSelection, **given)), now_ms()
            )
        else:
            selection = checked(AnalysisSelection, by=by, limit=limit, **given)
            answer = analysis(db, SERVICE, with_whole_ids(db, org, selection), now_ms())
    if json:
        print_json(answer)
    elif isinstance(answer, Analysis) and any(map(_has_usage, answer.rows)):
        print_analysis(answer, (by or "").split(","))
    elif isinstance(answer, Overview) and any(map(_has_usage, answer.series)):
        days = [([str(bucket.start.date())], bucket) for bucket in answer.series]
        _print_report(["day"], days, answer.totals, answer.meta)
    else:
        within = "this range" if start or end else "the last 30 days"
        print(f"No usage in {within} for the org {org or DEFAULT_ORG}. See --start, --end, --org.")


def _print_insight(
    db: "Books",
    view: str,
    given: dict[str, Any],
    against: tuple[str, str] | None,
    session: str | None,
    json: bool,
) -> None:
    from meterbook.cli import insights
    from meterbook.cli.output import print_json
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ops.printed_ids import with_whole_ids
    from meterbook.reports.insights import change, forecast, kinds, sessions

    if view == "--forecast" and (given["start"] or given["end"]):
        raise BadInput("--forecast: is for this month, and takes no range")
    given["filters"] |= {"session": [session]} if session else {}
    previous = dict(zip(("previous_start", "previous_end"), against or (), strict=False))
    selection = with_whole_ids(
        db, given["org_id"], checked(change.ChangeSelection, **given, **previous)
    )
    views: dict[str, Any] = {
        "--compare": (change.spend_change, insights.print_change),
        "--kinds": (kinds.spend_by_kind, insights.print_kinds),
        "--forecast": (forecast.forecast, insights.print_forecast),
        "--session": (sessions.session_calls, insights.print_session),
    }
    ask, show = views[view]
    (print_json if json else show)(ask(db, SERVICE, selection, now_ms()))


def print_analysis(answer: "Analysis", by: list[str]) -> None:
    from meterbook.reports.stats.analysis import field_of

    rows: list[tuple[list[str], Measures]] = [
        ([_label(answer.names, name, getattr(row, field_of(name))) for name in by], row)
        for row in answer.rows
    ]
    rows.append((["(all others)", ""][: len(by)], answer.other))
    _print_report(by, rows, answer.totals, answer.meta)


def _has_usage(figures: "Measures") -> bool:
    return bool(figures.requests or figures.executions or figures.amount_micros)


def _label(names: dict[str, dict[str, str]], dimension: str, value: str) -> str:
    from meterbook.cli.output import label

    return names.get(dimension, {}).get(value) or label(dimension, value)


def _print_report(
    names: list[str],
    rows: Iterable[tuple[list[str], "Measures"]],
    totals: "Measures",
    meta: "AnswerMeta",
) -> None:
    from meterbook.cli.output import amount, count, print_table

    columns = {"Requests>": "requests", "Input>": "input_tokens"}
    for heading, measure in (
        ("Cache read>", "cache_read_tokens"),
        ("Cache write>", "cache_write_tokens"),
    ):
        if getattr(totals, measure):
            columns[heading] = measure
    columns["Output>"] = "output_tokens"

    def cells(figures: "Measures") -> list[object]:
        cost = amount(figures.amount_micros)
        if not figures.amount_micros and (figures.unpriced or figures.unmeasured):
            cost = "unpriced" if figures.unpriced else "unmeasured"
        return [*(getattr(figures, measure) for measure in columns.values()), cost]

    print_table(
        "|".join([*(name.capitalize() for name in names), *columns, f"Cost ({meta.currency})>"]),
        ([*labels, *cells(figures)] for labels, figures in rows if _has_usage(figures)),
        ["Total", *[""] * (len(names) - 1), *cells(totals)],
    )
    if names == ["day"]:
        print(f"Days are in {meta.timezone}.")
    if totals.unpriced:
        print(
            f"Not in the cost: {count(totals.unpriced, 'request')} with no price. "
            "Try: meterbook prices update, then meterbook ledger settle"
        )
    if totals.approximate:
        print(
            f"The cost of {count(totals.approximate, 'request')} is approximate. "
            "For the reasons: meterbook export requests --only approximate"
        )
    if totals.inconsistent:
        print(f"The counts of {count(totals.inconsistent, 'request')} are inconsistent.")
    if totals.unmeasured:
        print(f"Not in the cost: {count(totals.unmeasured, 'request')} with no usage reported.")

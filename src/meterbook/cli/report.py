"""`report`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from meterbook.cli.options import (
    BREAKDOWNS,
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
    from meterbook.storage.database import Database as Books

_USUAL = "the last 30 days"


def report(
    org: Org = None,
    start: Start = None,
    end: End = None,
    by: Annotated[
        str | None,
        text("WHAT", f"One, or two as a,b, of: day, week, month, window, {BREAKDOWNS}."),
    ] = None,
    where: Where = None,
    limit: Annotated[int | None, text("N", "Rows shown. Default: 50, or every period.")] = None,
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
    """Show spend and usage, by period or by a dimension. Default: the last 30 days."""
    from meterbook.cli.status_refresh import catch_up
    from meterbook.core.system.settings import load_settings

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
    with books(data, database) as db:
        catch_up(db, load_settings(data=data, database=database), org)
        if chosen and not by:
            _print_insight(db, chosen[0], given, against, session, json)
        else:
            _print_usage(db, given, by, limit, json)


def _print_usage(
    db: "Books", given: dict[str, Any], by: str | None, limit: int | None, json: bool
) -> None:
    from meterbook.cli import usage_table
    from meterbook.cli.output import print_json, print_note
    from meterbook.core.scope import SERVICE
    from meterbook.core.times import now_ms
    from meterbook.ops.printed_ids import with_whole_ids
    from meterbook.reports.stats.analysis import AnalysisSelection, analysis
    from meterbook.reports.stats.overview import OverviewSelection, overview

    org = given["org_id"]
    if json and by is None:
        whole = with_whole_ids(db, org, checked(OverviewSelection, **given))
        print_json(overview(db, SERVICE, whole, now_ms()))
        return
    by, plans = "day" if by is None else by, None if json else "apart"
    selection = checked(AnalysisSelection, by=by, limit=limit, plans=plans, **given)
    answer = analysis(db, SERVICE, with_whole_ids(db, org, selection), now_ms())
    names, within = by.split(","), "this range"
    if not (given["start"] or given["end"]):
        within = next((f"the last 12 {n}s" for n in names if n in ("week", "month")), _USUAL)
    if json:
        print_json(answer)
    elif answer.rows:
        usage_table.print_rows(answer, names)
        usage_table.print_notes(answer, names, None if within == "this range" else within)
    else:
        print_note(
            f"No usage in {within} for the org {org or DEFAULT_ORG}. See --start, --end and "
            "--org. To read your coding tools' logs, run: meterbook import"
        )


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
    if json:
        print_json(ask(db, SERVICE, selection, now_ms()))
    else:
        insights.print_plans_apart(db, selection, ask, show)

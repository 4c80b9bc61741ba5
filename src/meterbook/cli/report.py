"""`report`."""

from typing import Annotated, Any

import typer

from meterbook.cli.api import Api, routed
from meterbook.cli.options import (
    BREAKDOWNS,
    End,
    Json,
    Org,
    Start,
    Where,
    text,
)
from meterbook.cli.output import print_json, print_note
from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.errors import BadInput

_USUAL = "the last 30 days"


@routed(begins=True)
def report(
    api: Api,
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
) -> None:
    """Show spend and usage, by period or by a dimension. Default: the last 30 days."""
    given: dict[str, Any] = {"org_id": org, "start": start, "end": end, "tz": tz}
    views = {
        "--by": by,
        "--compare": compare or against,
        "--kinds": kinds,
        "--forecast": forecast,
        "--session": session,
    }
    if len(chosen := [name for name, is_given in views.items() if is_given]) > 1:
        raise BadInput(f"{' and '.join(chosen)}: give only one")
    if not api.to:
        from meterbook.cli.status_refresh import catch_up

        catch_up(api.here.db, api.settings, org)
    given["filters"] = api.filters(org, where) | ({"session": [session]} if session else {})
    if chosen and not by:
        _print_insight(api, chosen[0], given, against, json)
    else:
        print_usage(api, given, by, limit, json)


def print_usage(
    api: Api, given: dict[str, Any], by: str | None, limit: int | None, json: bool
) -> None:
    from meterbook.cli import usage_table
    from meterbook.server.api.read_routes import get_analysis, get_overview

    org = given["org_id"]
    if json and by is None:
        print_json(api.call(get_overview, **given))
        return
    by, plans = "day" if by is None else by, None if json else "apart"
    answer = api.call(get_analysis, by=by, limit=limit, plans=plans, **given)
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
    api: Api, view: str, given: dict[str, Any], against: tuple[str, str] | None, json: bool
) -> None:
    from meterbook.cli import insights
    from meterbook.server.api.read_routes import get_change, get_forecast, get_kinds, get_session

    if view == "--forecast" and (given["start"] or given["end"]):
        raise BadInput("--forecast: is for this month, and takes no range")
    given |= dict(zip(("previous_start", "previous_end"), against or (), strict=False))
    views: dict[str, Any] = {
        "--compare": (get_change, insights.print_change),
        "--kinds": (get_kinds, insights.print_kinds),
        "--forecast": (get_forecast, insights.print_forecast),
        "--session": (get_session, insights.print_session),
    }
    route, show = views[view]
    if json:
        print_json(api.call(route, **given))
    else:
        insights.print_plans_apart(api, route, given, show)

"""`quotas` and `statusline`."""

from typing import TYPE_CHECKING, Annotated

from meterbook.cli.api import Api, routed
from meterbook.cli.options import Data, Database, Json, Limit, Org, To, text
from meterbook.cli.output import print_json, print_note, print_table
from meterbook.core.paging import Page
from meterbook.core.times import MINUTE_MS, now_ms, to_ms

if TYPE_CHECKING:
    from meterbook.books.quotas.snapshots import Snapshot
    from meterbook.books.quotas.state import Window

_NAMED_BY_LENGTH = ("primary", "secondary", "five_hour", "seven_day", "unified-5h", "unified-7d")


def statusline(
    to: To = None,
    token: Annotated[
        str | None, text("TOKEN", "Your own, for --to. Also METERBOOK_TOKEN.", "--token")
    ] = None,
    org: Org = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Print one line for Claude Code's status bar.

    Put this in ~/.claude/settings.json:

    "statusLine": {"type": "command", "command": "meterbook statusline"}
    """
    from meterbook.cli.statusline import print_line

    print_line(to, token, org, data, database)


@routed(begins=True)
def quotas(api: Api, org: Org = None, limit: Limit = 1_000, json: Json = False) -> None:
    """Show how much of each plan and upstream is used."""
    from meterbook.cli.status_files import StatusFiles
    from meterbook.cli.status_refresh import catch_up, store_limits
    from meterbook.server.api.admin_routes import list_quotas

    if not api.to:
        catch_up(api.here.db, api.settings, org)
        store_limits(api.here.db, StatusFiles(api.settings, org))
    page = api.collect(list_quotas, limit, org_id=org)
    (print_json if json else _print_quotas)(page)


def _print_quotas(page: "Page[Snapshot]") -> None:

    if not page.items:
        print_note(
            "No quota is known yet. They come from Codex's logs (meterbook import), from Claude "
            "Code's status line (meterbook statusline --help), and from calls through the proxy."
        )
        return
    rows, now = [], now_ms()
    for each in page.items:
        name = f"{each.upstream} ({each.plan})" if each.plan else each.upstream
        seen = f"{_span(now - to_ms(each.observed_at))} ago"
        windows = sorted(each.windows, key=lambda window: window.minutes or 0)
        for place, cells in enumerate([_cells(w, now) for w in windows] or [("", "", "")]):
            rows.append(("", *cells, "") if place else (name, *cells, seen))
    print_table("Plan or upstream~|Window~|Used>|Resets|Seen>", rows, gap=2)
    if page.next_cursor:
        print("There are more; raise --limit to see them.")


def _cells(window: "Window", now: int) -> tuple[str, str, str]:
    """What was used of a window that has since ended says nothing about the present one."""

    name = window.name
    if window.minutes and name in _NAMED_BY_LENGTH:
        name = _span(window.minutes * MINUTE_MS)
    percent, resets = window.used_percent, ""
    if percent is None and window.limit and window.remaining is not None:
        percent = max(0, 100 * (window.limit - window.remaining) / window.limit)
    if window.resets_at:
        if (left_ms := to_ms(window.resets_at) - now) <= 0:
            return name, "?", f"has reset, {_span(-left_ms)} ago"
        resets = f"in {_span(left_ms)}"
        if left_ms < 2**40:
            resets = f"{window.resets_at.astimezone():%b %d %H:%M}, {resets}"
    return name, "?" if percent is None else f"{int(percent * 10 + 1e-6) / 10:g}%", resets


def _span(span_ms: int) -> str:
    """In its two largest units, such as `2h 10m`."""
    minutes, seconds = divmod(max(0, span_ms) // 1_000, 60)
    days, hours = divmod(minutes // 60, 24)
    parts = [(days, "d"), (hours, "h")] if days else [(hours, "h"), (minutes % 60, "m")]
    return " ".join(f"{number}{unit}" for number, unit in parts if number) or f"{seconds}s"

"""`quotas` and `statusline`."""

from typing import TYPE_CHECKING, Annotated

import typer

from meterbook.cli.options import Data, Database, Json, Limit, Org, Token, books, text
from meterbook.core.errors import BadInput

if TYPE_CHECKING:
    from meterbook.books.quotas.snapshots import Snapshot
    from meterbook.books.quotas.state import Window
    from meterbook.core.paging import Page, Paging

_NAMED_BY_LENGTH = ("primary", "secondary", "five_hour", "seven_day", "unified-5h", "unified-7d")

To = Annotated[
    str | None, typer.Option("--to", envvar="METERBOOK_TO", metavar="URL", help="Ask this server.")
]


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


def quotas(
    to: To = None,
    token: Token = None,
    org: Org = None,
    limit: Limit = 1_000,
    json: Json = False,
    data: Data = None,
    database: Database = None,
) -> None:
    """Show how much of each plan and upstream is used."""
    from meterbook.books.quotas.snapshots import Snapshot, latest_quotas
    from meterbook.cli.output import collect, print_json
    from meterbook.cli.status_files import StatusFiles
    from meterbook.cli.status_refresh import catch_up, store_limits
    from meterbook.core.paging import Page
    from meterbook.core.scope import SERVICE
    from meterbook.core.system.settings import load_settings

    def ask(paging: "Paging") -> "Page[Snapshot]":
        from urllib.parse import urlencode

        from meterbook.ops.importing.destinations import Remote

        given = {"org_id": org, "limit": paging.limit, "cursor": paging.cursor}
        path = f"/v1/quotas?{urlencode({name: value for name, value in given.items() if value})}"
        return Remote(to or "", token or "").call(path, None, Page[Snapshot])

    if to and not token:
        raise BadInput("--token: is required with --to")
    if to:
        page = collect(ask, limit)
    else:
        with books(data, database) as db:
            catch_up(db, settings := load_settings(data=data, database=database), org)
            store_limits(db, StatusFiles(settings, org))
            page = collect(lambda paging: latest_quotas(db, SERVICE, org, paging), limit)
    (print_json if json else _print_quotas)(page)


def _print_quotas(page: "Page[Snapshot]") -> None:
    from meterbook.cli.output import print_note, print_table
    from meterbook.core.times import now_ms, to_ms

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
    from meterbook.core.times import MINUTE_MS, to_ms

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

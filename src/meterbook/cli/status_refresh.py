"""Works out what the status line shows, from the books here or from a server.

The status line starts this module as a process of its own, and does not wait for it.
"""

import json
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from msgspec.structs import asdict, replace

from meterbook.books.quotas.snapshots import Snapshot, Snapshots, add_snapshots
from meterbook.books.quotas.state import Window
from meterbook.cli import status_files
from meterbook.cli.output import printable
from meterbook.cli.status_files import TOOL, Budget, Figures, Limits, Spend, StatusFiles
from meterbook.core.calendar import calendar_for
from meterbook.core.errors import BadInput, MeterbookError
from meterbook.core.paging import PAGE_SIZE_MAX
from meterbook.core.scope import SERVICE
from meterbook.core.system.settings import Settings, load_settings
from meterbook.core.times import PLAN_WINDOW_MS, now_ms, to_datetime, to_datetime_or_none, to_ms
from meterbook.ops.importing.following import read_new_logs
from meterbook.ops.opening import open_books
from meterbook.reports.stats.analysis import Analysis, AnalysisSelection, analysis
from meterbook.storage.database import Database

Ask = Callable[[AnalysisSelection], Analysis]

_SESSIONS_MAX = 100
_MINUTES = {"five_hour": 300, "seven_day": 10_080}


def store_limits(db: Database, files: StatusFiles) -> None:
    """Put what Claude Code last told the status line among the books' quotas."""
    if not (limits := status_files.read(files.limits, Limits)):
        return
    windows = [
        Window(
            name,
            used_percent=each.used_percent,
            minutes=_MINUTES.get(name),
            resets_at=to_datetime_or_none(each.resets_ms),
        )
        for name, each in limits.windows.items()
    ]
    snapshot = Snapshot(upstream=TOOL, observed_at=to_datetime(limits.observed_ms), windows=windows)
    with suppress(BadInput):  # it was written under a clock that ran ahead
        add_snapshots(db, SERVICE, Snapshots([snapshot], files.org_id), now_ms())


def catch_up(db: Database, settings: Settings, org: str | None) -> None:
    """Read what is new in the logs, so that a command's answer and the status line are current."""
    if read_new_logs(db, settings, lambda line: print(printable(line), file=sys.stderr)):
        leave_figures(db, StatusFiles(settings, org))


def leave_figures(db: Database, files: StatusFiles) -> None:
    """For a command that has just read the logs. It must not fail for the status line's sake."""
    with suppress(OSError, MeterbookError):
        status_files.write(files.books, _from_books(db, files, "", now_ms()))


def _from_books(db: Database, files: StatusFiles, session: str, as_of_ms: int) -> Figures:
    def ask(selection: AnalysisSelection) -> Analysis:
        return analysis(db, SERVICE, replace(selection, org_id=files.org_id), now_ms())

    store_limits(db, files)
    return _figures(ask, session, as_of_ms)


def _figures(ask: Ask, session: str, as_of_ms: int) -> Figures:
    question = partial(AnalysisSelection, plans="apart")
    today = ask(question(by="day", start="today"))
    figures = Figures(
        as_of_ms=as_of_ms,
        currency=today.meta.currency,
        today=_spend(today.totals),
        today_ends_ms=calendar_for(today.meta.timezone).bucket("day", as_of_ms)[1],
    )
    of_tool = {"client": [TOOL]}
    recent = ask(AnalysisSelection(by="session", start="1d", filters=of_tool, limit=_SESSIONS_MAX))
    if sessions := sorted({session, *(row.session for row in recent.rows)} - {""}):
        whole = question(by="session", start="2000-01-01", filters={"session": sessions})
        rows = ask(replace(whole, limit=len(sessions))).rows
        figures.sessions = {row.session: _spend(row) for row in rows}
    if recent.rows and (windows := ask(question(by="window", start="5h", filters=of_tool)).rows):
        figures.window = _spend(windows[-1])
        figures.window_ends_ms = to_ms(windows[-1].window) + PLAN_WINDOW_MS
    return figures


def _spend(row: Any) -> Spend:
    unknown = row.unpriced or row.unmeasured or row.pending
    return Spend(row.amount_micros - row.subscription_micros, row.subscription_micros, not unknown)


def _from_logs(settings: Settings, files: StatusFiles, session: str) -> Figures:
    as_of_ms, notes = now_ms(), list[str]()
    with open_books(settings, may_begin=False) as db:
        read_new_logs(db, settings, notes.append)
        figures = _from_books(db, files, session, as_of_ms)
    return replace(figures, problem="some calls may be missing" if notes else "")


def _from_server(url: str, token: str, org: str | None, session: str) -> Figures:
    from meterbook.cli.api import Api
    from meterbook.server.api.control_routes import list_budgets
    from meterbook.server.api.read_routes import get_analysis

    server = Api(False, url, token, None, None)

    def ask(selection: AnalysisSelection) -> Analysis:
        return server.call(get_analysis, **asdict(selection) | {"org_id": org})

    figures = _figures(ask, session, now_ms())
    if items := server.collect(list_budgets, PAGE_SIZE_MAX, org_id=org).items:
        first = min(items, key=lambda each: (each.action != "block", each.left_micros))
        resets_ms = to_ms(first.resets_at) if first.resets_at else None
        figures.budget = Budget(first.left_micros, first.limit_micros, resets_ms)
    return figures


def _refresh(path: Path, work_out: Callable[[], Figures], name: str) -> None:
    """One process at a time. After a failure the last figures stay, beside its cause."""
    with suppress(Timeout), FileLock(f"{path}.lock", timeout=0):
        try:
            figures = work_out()
        except Exception as error:
            last = status_files.read(path, Figures) or Figures()
            figures = replace(last, problem=f"{name}: {error}"[:100])
        status_files.write(path, figures)


def refresh(
    data: str | None, database: str | None, org: str | None, to: str, token: str, session: str
) -> None:
    settings = load_settings(in_working_folder=False, data=data, database=database)
    files = StatusFiles(settings, org, to, token)
    if settings.may_have_books:
        _refresh(files.books, partial(_from_logs, settings, files, session), "books")
    if to:
        _refresh(files.server, partial(_from_server, to, token, org, session), "server")


if __name__ == "__main__":
    refresh(**json.loads(os.environ["METERBOOK_STATUS_JOB"]))

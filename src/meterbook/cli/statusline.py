"""One line for Claude Code's status bar. It reads small files, and waits for nothing else.

When they are old, it starts `status_refresh` and goes on. Every import here is paid for each time
that Claude Code redraws, so keep them few.
"""

import json
import os
import sys
import threading
import time
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from meterbook.cli import status_files
from meterbook.cli.status_files import Budget, Figures, Limit, Limits, Spend, StatusFiles
from meterbook.core.money import from_micros, to_micros
from meterbook.core.system.settings import load_settings
from meterbook.core.times import DAY_MS, MINUTE_MS, SECOND_MS, now_ms

_INPUT_SECONDS, _INPUT_BYTES_MAX = 0.5, 2**20
_REFRESH_AT_MOST_MS, _REFRESH_WHEN_IDLE_MS = 15 * SECOND_MS, 5 * MINUTE_MS
_OLD_MS = 15 * MINUTE_MS
_TITLES = {"five_hour": "5h", "seven_day": "7d", "spend_limit": "limit"}


def plain_options(arguments: list[str]) -> dict[str, str] | None:
    """Pairs such as `--to URL`. For anything else it gives None, and Typer must read them."""
    names = arguments[::2]
    if len(arguments) % 2 or set(names) - {"--to", "--token", "--org", "--data", "--database"}:
        return None
    return {name[2:]: value for name, value in zip(names, arguments[1::2], strict=True)}


def print_line(
    to: str | None = None,
    token: str | None = None,
    org: str | None = None,
    data: str | None = None,
    database: str | None = None,
) -> None:
    to = to or os.environ.get("METERBOOK_TO", "")
    token = token or os.environ.get("METERBOOK_TOKEN", "")
    try:
        status = _read_input()
        # It runs in whatever repository is open, whose files must not choose the books.
        settings = load_settings(in_working_folder=False, data=data, database=database)
        files, now = StatusFiles(settings, org, to, token), now_ms()
        active_ms = min(now, _changed_ms(_field(status, str, "transcript_path")))
        limits = _limits_in(status, active_ms or now)
        with suppress(OSError):  # the line is still worth printing on a full disk
            limits = _newest(files.limits, limits)
        here = status_files.read(files.books, Figures)
        there = status_files.read(files.server, Figures) if to else None
        line = _line(status, limits, here, there, settings.may_have_books or bool(to), now)
        fresh = [there] * bool(to) + [here] * settings.may_have_books
        if fresh and _is_due(files, fresh, active_ms, now):
            job = {"data": data, "database": database, "org": org, "to": to, "token": token}
            with suppress(OSError):
                _start_refresh(files, job | {"session": _session_in(status)})
    except Exception as error:
        # Claude Code shows nothing of a command that fails, so the cause goes in the line.
        line = f"meterbook: {error}"
    with suppress(OSError):
        shown = "".join(each if each.isprintable() else " " for each in line)
        os.write(sys.stdout.fileno(), f"{shown[:300]}\n".encode())


def _read_input() -> object:
    """Whatever JSON has come within a moment. The writer need not close its end."""
    found: list[object] = [None]

    def read() -> None:
        content = b""
        with suppress(OSError):
            while len(content) < _INPUT_BYTES_MAX and (more := os.read(0, 2**16)):
                content += more
                with suppress(ValueError, ArithmeticError, RecursionError):
                    text = content.decode("utf-8-sig", "replace")
                    found[0] = json.loads(text, parse_float=Decimal, parse_int=Decimal)
                    return

    if not os.isatty(0):
        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        reader.join(_INPUT_SECONDS)
    return found[0]


def _field(status: object, kind: type, *path: str) -> Any:
    for name in path:
        status = status.get(name) if isinstance(status, dict) else None
    return status if isinstance(status, kind) else None


def _number(status: object, at_most: int, *path: str) -> Decimal | None:
    number: Decimal | None = _field(status, Decimal, *path)
    return number if number is not None and 0 <= number <= at_most else None


def _session_in(status: object) -> str:
    session = _field(status, str, "session_id") or ""
    return session if session.isprintable() and len(session) < 256 else ""


def _changed_ms(path: str | Path | None) -> int:
    with suppress(OSError, ValueError):
        return Path(path).stat().st_mtime_ns // 10**6 if path else 0
    return 0


def _limits_in(status: object, observed_ms: int) -> Limits:
    windows = {}
    for name in _TITLES:
        if (used := _number(status, 10**6, "rate_limits", name, "used_percentage")) is not None:
            seconds = _number(status, 10**10, "rate_limits", name, "resets_at")
            windows[name] = Limit(float(used), int(seconds * SECOND_MS) if seconds else None)
    return Limits(observed_ms, windows)


def _newest(path: Path, told: Limits) -> Limits:
    """An idle session goes on telling what it last heard, and must not undo a busy one's news."""
    if not told.windows:
        return told
    kept = status_files.read(path, Limits)
    if kept and told.observed_ms < kept.observed_ms <= now_ms():
        return kept
    if told != kept:
        status_files.write(path, told)
    return told


def _is_due(files: StatusFiles, sources: list[Figures | None], active_ms: int, now: int) -> bool:
    started_ms = _changed_ms(files.stamp)
    if abs(now - started_ms) < _REFRESH_AT_MOST_MS:
        return False
    known_ms = min(each.as_of_ms if each and now < each.today_ends_ms else 0 for each in sources)
    has_news = max(active_ms, _changed_ms(files.limits)) > known_ms
    return has_news or abs(now - known_ms) > _REFRESH_WHEN_IDLE_MS


def _start_refresh(files: StatusFiles, job: dict[str, str | None]) -> None:
    import subprocess

    status_files.write(files.stamp, None)
    subprocess.Popen(
        # With -P, no module is taken from the working folder.
        [sys.executable, "-P", "-m", "meterbook.cli.status_refresh"],
        # Other users can read a process's arguments, and the job holds a token.
        env=os.environ | {"METERBOOK_STATUS_JOB": json.dumps(job)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ).returncode = 0  # nobody waits for it


def _line(
    status: object,
    limits: Limits,
    here: Figures | None,
    there: Figures | None,
    has_books: bool,
    now: int,
) -> str:
    # A laptop that sends its logs to a server may have books of its own with nothing in them.
    is_here = here and (here.sessions or not (there and there.today))
    figures = (here if is_here else there) or Figures()
    parts = []
    if (session := figures.sessions.get(_session_in(status), Spend())) != Spend():
        parts.append(f"session {_spend(session, figures.currency)}")
    elif (cost := _number(status, 10**9, "cost", "total_cost_usd")) is not None:
        is_plan = bool(limits.windows.keys() - {"spend_limit"})
        session = Spend(0, to_micros(cost)) if is_plan else Spend(to_micros(cost))
        parts.append(f"session {_spend(session, 'USD')}")
    if figures.today and now < figures.today_ends_ms:
        parts.append(f"today {_spend(figures.today, figures.currency)}{_age(figures, now)}")
    else:
        parts.append("today ?" if has_books else "today: run meterbook import")
    current = {n: each for n, each in limits.windows.items() if (each.resets_ms or now + 1) > now}
    if "five_hour" not in current and figures.window and now < figures.window_ends_ms:
        spent = _spend(figures.window, figures.currency)
        parts.append(f"5h {spent}{_resets(figures.window_ends_ms, now)}")
    for name, each in current.items():
        is_of_note = name != "seven_day" or each.used_percent >= 80
        resets = _resets(each.resets_ms, now) if is_of_note else ""
        parts.append(f"{_TITLES[name]} {int(each.used_percent)}%{resets}")
    if there and there.budget and now < (there.budget.resets_ms or now + 1):
        parts.append(f"budget {_budget(there.budget, there.currency, now)}{_age(there, now)}")
    parts += [each.problem for each in (here, there) if each and each.problem]
    return " | ".join(parts)


def _spend(spend: Spend, currency: str) -> str:
    parts = [_money(spend.paid_micros, currency)] if spend.paid_micros else []
    parts += [f"{_money(spend.plan_micros, currency)} on plan"] if spend.plan_micros else []
    parts += [] if spend.is_whole else ["unpriced calls"]
    return " + ".join(parts) or _money(0, currency)


def _money(micros: int, currency: str) -> str:
    is_tiny = 0 < micros <= 5_000
    figure = "0.01" if is_tiny else f"{from_micros(abs(micros)):,.2f}"
    sign = "<" if is_tiny else "-" * (micros < 0)
    return f"{sign}${figure}" if currency == "USD" else f"{sign}{figure} {currency}"


def _budget(budget: Budget, currency: str, now: int) -> str:
    if budget.left_micros <= 0:
        return f"spent{_resets(budget.resets_ms, now)}"
    limit = "" if budget.limit_micros is None else f" of {_money(budget.limit_micros, currency)}"
    return f"{_money(budget.left_micros, currency)} left{limit}"


def _resets(at_ms: int | None, now: int) -> str:
    return f", resets {_clock(at_ms, now)}" if at_ms else ""


def _age(figures: Figures, now: int) -> str:
    return f" as of {_clock(figures.as_of_ms, now)}" if now - figures.as_of_ms > _OLD_MS else ""


def _clock(at_ms: int, now: int) -> str:
    form = "%H:%M" if abs(at_ms - now) < DAY_MS / 2 else "%b %d %H:%M"
    return time.strftime(form, time.localtime(at_ms // SECOND_MS))

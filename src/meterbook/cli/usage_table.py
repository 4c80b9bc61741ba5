"""Prints usage as a table that fits the terminal, with money apart from what plans covered."""

from collections.abc import Callable, Sequence
from datetime import datetime
from itertools import groupby
from operator import sub
from typing import Any

from msgspec import UNSET

from meterbook.cli.output import (
    amount,
    count,
    label,
    print_note,
    print_table,
    printable,
    terminal_width,
    width_of,
)
from meterbook.core.calendar import calendar_for
from meterbook.core.scope import SERVICE
from meterbook.core.times import PLAN_WINDOW_MS, now_ms, to_ms
from meterbook.reports.stats.analysis import Analysis, AnalysisSelection, analysis, field_of
from meterbook.reports.stats.timeline import PERIODS
from meterbook.storage.database import Database

# Its labels, and the figures that it adds up.
TableRow = tuple[list[str], list[Any]]
# By their titles, the measures that they add up.
Columns = dict[str, tuple[str, ...]]

_GAP = 2
_SIGNS_OF_USE = ("requests", "executions", "amount_micros")
# A longer label is continued on the next line. An indented UUID is this long.
_LABEL_WIDTH = 38
_CACHE = ("cache_read_tokens", "cache_write_tokens")
_INPUT: Columns = {"Input": ("input_tokens",)}
_OUTPUT: Columns = {"Output": ("output_tokens",)}
_EVERY_KIND: Columns = {**_INPUT, "Cache read": _CACHE[:1], "Cache write": _CACHE[1:], **_OUTPUT}


def _short(number: int) -> str:
    for size, letter in ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "K")):
        if abs(number) >= max(10**4, size - size // 20_000):
            return f"{number / size:,.1f}{letter}"
    return f"{number:,}"


# The ways to show tokens, from the widest down. Money and requests are always exact.
_LAYOUTS: tuple[tuple[Columns, Callable[[int], str]], ...] = (
    (_EVERY_KIND, "{:,}".format),
    (_EVERY_KIND, _short),
    ({**_INPUT, "Cache": _CACHE, **_OUTPUT}, _short),
    ({"Tokens": ("total_tokens",)}, "{:,}".format),
    ({"Tokens": ("total_tokens",)}, _short),
)


def print_summary(db: Database, org_id: str) -> None:
    """Every month by tool, and then the latest one by model."""
    selection = AnalysisSelection(
        by="month,client", org_id=org_id, start="2000-01-01", plans="apart"
    )
    if not (months := analysis(db, SERVICE, selection, now_ms())).rows:
        return
    print("\nAll that is in the books:")
    print_rows(months, ["month", "client"])
    selection.by, selection.start = "model", str(to_ms(latest := months.rows[-1].month))
    print(f"\nIn {latest:%Y-%m}:")
    print_rows(analysis(db, SERVICE, selection, now_ms()), ["model"])
    print_notes(months, ["month"], None)


def print_rows(answer: Analysis, by: Sequence[str]) -> None:
    """The answer must have been asked for with its plans apart."""
    titles, lines = _lines(answer, by)
    totals: Any = answer.totals
    lines.append((["Total", *[""] * (len(titles) - 1)], [answer.totals]))
    labels = [titles, *(each for each, _ in lines)]
    widths = [max(map(width_of, column)) for column in zip(*labels, strict=True)]
    money = _money_columns(answer, [figures for _, figures in lines])
    for tokens, show in _LAYOUTS:
        columns = {"Requests": [f"{_sum(figures, 'requests'):,}" for _, figures in lines]}
        # A user's token may be shown money only.
        for title, names in tokens.items() if isinstance(totals.input_tokens, int) else ():
            if not title.startswith("Cache") or _sum([answer.totals], *names):
                columns[title] = [show(_sum(figures, *names)) for _, figures in lines]
        columns |= money
        room = terminal_width() - _GAP * (len(titles) + len(columns) - 1)
        room -= sum(max(map(len, [title, *cells])) for title, cells in columns.items())
        if sum(min(width, _LABEL_WIDTH) for width in widths) <= room:
            break
    headings = "|".join([*(f"{each}~" for each in titles), *(f"{each}>" for each in columns)])
    cells = zip(*columns.values(), strict=True)
    *rows, total = ([*each, *row] for (each, _), row in zip(lines, cells, strict=True))
    print_table(headings, rows, total, _GAP)


def _sum(figures: Sequence[Any], *names: str) -> int:
    return sum(getattr(each, name) or 0 for each in figures for name in names)


def _lines(answer: Analysis, by: Sequence[str]) -> tuple[list[str], list[TableRow]]:
    """The titles of the labels, and the lines. A period's parts are indented below its sum."""

    def named(row: Any, name: str) -> str:
        value = getattr(row, field_of(name))
        return printable(answer.names.get(name, {}).get(value) or label(name, value))

    # A row is left at zero when its calls have been undone, or another source's count instead.
    used = [row for row in answer.rows if any(_sum([row], each) for each in _SIGNS_OF_USE)]
    titles, lines = [name.capitalize() for name in by], list[TableRow]()
    if period := next((name for name in by if name in PERIODS), None):
        others = [name for name in by if name != period]
        titles = [", ".join([period.capitalize(), *others])]
        for _, group in groupby(used, lambda row: to_ms(getattr(row, period))):
            rows = list(group)
            lines.append(([_period(answer, period, getattr(rows[0], period))], rows))
            lines += [([f"  {named(row, name)}"], [row]) for name in others for row in rows]
    else:
        lines = [([named(row, name) for name in by], [row]) for row in used]
    if _sum([answer.other], "requests", "executions") or answer.other.amount_micros:
        rest: TableRow = (["(all others)", ""][: len(titles)], [answer.other])
        lines.insert(0 if period else len(lines), rest)
    return titles, lines


def _period(answer: Analysis, period: str, start: datetime) -> str:
    if period != "window":
        return f"{start:%Y-%m}" if period == "month" else f"{start:%Y-%m-%d}"
    end_ms = to_ms(start) + PLAN_WINDOW_MS
    end = calendar_for(answer.meta.timezone).local(end_ms)
    return f"{start:%Y-%m-%d %H:%M}-{end:%H:%M}{' (open)' * (now_ms() < end_ms)}"


def _money_columns(answer: Analysis, lines: Sequence[Sequence[Any]]) -> dict[str, list[str]]:
    """No figure adds the two columns up."""
    on_plans = [_sum(figures, "subscription_micros") for figures in lines]
    paid = [_sum(f, "amount_micros") - micros for f, micros in zip(lines, on_plans, strict=True)]
    columns = {}
    if answer.totals.subscription_margin_micros is not UNSET:
        margins = [_sum(f, "margin_micros") - _sum(f, "subscription_margin_micros") for f in lines]
        columns[f"Amount ({answer.meta.currency})"] = list(map(amount, paid))
        columns["Cost"] = list(map(amount, map(sub, paid, margins)))
        columns["Margin"] = list(map(amount, margins))
    elif any(paid) or not any(on_plans):
        columns[f"Cost ({answer.meta.currency})"] = list(map(amount, paid))
    if any(on_plans):
        columns[f"Plan ({answer.meta.currency})"] = list(map(amount, on_plans))
    for place, figures in enumerate(lines):
        unknown = next((name for name in ("unpriced", "unmeasured") if _sum(figures, name)), None)
        if unknown and not (paid[place] or on_plans[place]):
            for cells in columns.values():
                cells[place] = unknown
    return columns


def print_notes(answer: Analysis, by: Sequence[str], within: str | None) -> None:
    totals: Any = answer.totals
    said = [f"This is {within}."] if within else []
    if period := next((name for name in by if name in PERIODS), None):
        said.append(f"{period.capitalize()}s are in {answer.meta.timezone}.")
    if said:
        print_note(" ".join(said))
    if totals.subscription_micros:
        print_note(
            "Plan is what calls on a subscription would have cost at API prices. "
            "It is not money that was spent."
        )
    if totals.unpriced:
        print_note(f"Not in the cost: {count(totals.unpriced, 'request')} with no price.")
        print("Try: meterbook prices update, then meterbook ledger settle")
    if totals.approximate:
        print_note(f"The cost of {count(totals.approximate, 'request')} is approximate.")
        print("For the reasons: meterbook export requests --only approximate")
    if totals.inconsistent:
        print_note(f"The counts of {count(totals.inconsistent, 'request')} are inconsistent.")
    if totals.unmeasured:
        print_note(
            f"Not in the cost: {count(totals.unmeasured, 'request')} with no usage reported."
        )

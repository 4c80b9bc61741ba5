"""Prints tables, amounts and JSON. Whatever a sender wrote is shown as plain text."""

import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import zip_longest
from typing import TypeVar

import msgspec

from meterbook.core.money import from_micros
from meterbook.core.paging import Page

Item = TypeVar("Item")

_FOLDED_WIDTH_MIN = 10


def print_json(content: object) -> None:
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(content)) + b"\n")


def amount(micros: int, signed: bool = False) -> str:
    """Always to the micro, so that a column adds up."""
    return format(from_micros(micros), "+,f" if signed else ",f")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def account(account_id: str) -> str:
    return account_id or "(the org)"


def label(dimension: str, value: str) -> str:
    """A value as a table shows it. A key's digest is cut to its first 12 characters."""
    if dimension in ("account", "key") and re.fullmatch("[0-9a-f]{64}", value):
        return f"{value[:12]}..."
    return account(value) if dimension == "account" else value or "(none)"


def printable(text: str) -> str:
    """Control characters are spelled out, or a name could redraw the terminal."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def terminal_width() -> int:
    return max(40, shutil.get_terminal_size().columns)


def print_note(text: str) -> None:
    print(textwrap.fill(printable(text), terminal_width(), break_on_hyphens=False))


def print_table(
    headings: str,
    rows: Iterable[Sequence[object]],
    footer: Sequence[object] = (),
    gap: int = 3,
) -> None:
    """`headings` are separated by `|`. One that ends in `>` is aligned right.

    Nothing is cut to the terminal's width, because a cut figure misleads and two cut names look
    alike. Under a heading that ends in `~`, text that does not fit goes on in the next line.
    """
    titles = headings.split("|")
    top = [title.rstrip(">~") for title in titles]
    body, bottom = [list(map(_cell, row)) for row in rows], list(map(_cell, footer))
    widths = [max(map(width_of, column)) for column in zip(top, *body, bottom or top, strict=True)]
    foldable = [place for place, title in enumerate(titles) if title.endswith("~")]
    for _ in range(sum(widths) + gap * (len(widths) - 1) - terminal_width() if foldable else 0):
        widest = max(foldable, key=widths.__getitem__)
        widths[widest] -= widths[widest] > _FOLDED_WIDTH_MIN
    rule = "─" * (sum(widths) + gap * (len(widths) - 1))

    def lines(cells: Sequence[str]) -> str:
        pieces = (_pieces(cell, width) for cell, width in zip(cells, widths, strict=True))
        return "\n".join(map(line, zip_longest(*pieces, fillvalue="")))

    def line(cells: Sequence[str]) -> str:
        pads = (" " * (width - width_of(cell)) for cell, width in zip(cells, widths, strict=True))
        aligned = zip(cells, pads, titles, strict=True)
        return (
            (" " * gap)
            .join(p + c if title.endswith(">") else c + p for c, p, title in aligned)
            .rstrip()
        )

    if not sys.stdout.encoding.lower().startswith("utf"):
        rule = rule.replace("─", "-")
    print(lines(top), rule, *map(lines, body), *([rule, line(bottom)] if bottom else []), sep="\n")


def _pieces(text: str, width: int) -> list[str]:
    if width_of(text) <= width:
        return [text]
    pieces = [""]
    for character in text:
        if width_of(pieces[-1] + character) > width:
            pieces.append("    ")
        pieces[-1] += character
    return pieces


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return value.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%SZ")
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else printable(str(value))


def print_page(
    page: Page[Item], as_json: bool, headings: str, row_of: Callable[[Item], Sequence[object]]
) -> None:
    if as_json:
        print_json(page)
    elif not page.items:
        print("There are none.")
    else:
        print_table(headings, map(row_of, page.items))
        if page.next_cursor:
            print("There are more; raise --limit to see them.")


@contextmanager
def progress_bar(name: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to tell how much is done, from 0 to 1. Drawn only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(escape(name), total=1)
        yield lambda done: bar.update(task, completed=done)

"""Gathers figures, and prints the middle of each one's runs in Markdown tables."""

import sys
from statistics import median
from typing import NamedTuple


class AtMost(NamedTuple):
    limit: float


class AtLeast(NamedTuple):
    limit: float


class Figure(NamedTuple):
    value: float
    unit: str
    target: AtMost | AtLeast | None
    note: str


class Table:
    def __init__(self, title: str) -> None:
        self._title, self._rows = title, dict[str, list[Figure]]()

    def __enter__(self) -> "Table":
        return self

    def __exit__(self, *_: object) -> None:
        print(f"\n## {self._title}\n\n| What | Middle | Range | Target | |\n|---|--:|--:|--:|---|")
        for what, figures in self._rows.items():
            print(f"| {what} | {' | '.join(_cells(figures))} |", flush=True)

    def row(
        self,
        what: str,
        value: float,
        unit: str,
        target: AtMost | AtLeast | None = None,
        note: str = "",
    ) -> None:
        self._rows.setdefault(what, []).append(Figure(value, unit, target, note))
        print(f"{what}: {_shown(value)} {unit} {note}", file=sys.stderr, flush=True)


def _cells(figures: list[Figure]) -> list[str]:
    values = sorted(figure.value for figure in figures)
    middle = median(values)
    _, unit, target, note = min(figures, key=lambda figure: abs(figure.value - middle))
    measured, wanted = f"{_shown(middle)} {unit}", ""
    if target:
        is_ceiling = isinstance(target, AtMost)
        wanted = f"{'at most' if is_ceiling else 'at least'} {target.limit:,}"
        if middle > target.limit if is_ceiling else middle < target.limit:
            measured = f"**missed:** {measured}"
    spread = f"{_shown(values[0])} to {_shown(values[-1])}" if len(values) > 1 else "one run"
    return [measured, spread, wanted, note]


def _shown(value: float) -> str:
    return f"{value:,.{2 if value < 1 else 1 if value < 10 else 0}f}"

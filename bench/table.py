"""Prints each figure as soon as it is known, as a row of a Markdown table."""

from typing import NamedTuple


class AtMost(NamedTuple):
    limit: float


class AtLeast(NamedTuple):
    limit: float


def heading(title: str) -> None:
    print(f"\n## {title}\n\n| What | Measured | Target | |\n|---|--:|--:|---|", flush=True)


def row(
    what: str, figure: float, unit: str, target: AtMost | AtLeast | None = None, note: str = ""
) -> None:
    measured, wanted = f"{figure:,.{1 if figure < 10 else 0}f} {unit}", ""
    if target:
        is_ceiling = isinstance(target, AtMost)
        wanted = f"{'at most' if is_ceiling else 'at least'} {target.limit:,}"
        if figure > target.limit if is_ceiling else figure < target.limit:
            measured = f"**missed:** {measured}"
    print(f"| {what} | {measured} | {wanted} | {note} |", flush=True)

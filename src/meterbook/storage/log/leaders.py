"""Finds the groups that can be among the largest, without bringing every group out of the files."""

from collections import Counter
from collections.abc import Sequence
from heapq import nsmallest

from meterbook.storage.log.reading import read_sources
from meterbook.storage.log.scan import Scan
from meterbook.storage.log.shape import Shape, total_of_column
from meterbook.storage.transaction import Row, Transaction

# So many more are asked for than are needed, since other sources add to their sums.
_MARGIN = 1_000


def leaders(tx: Transaction, scan: Scan, by: Sequence[str], figure: str, count: int) -> list[Row]:
    """Some groups, among which are the first `count` by `figure` descending, and then by value."""
    asked = count + _MARGIN
    while True:
        sums, cut = Counter[Row](), list[tuple[set[Row], int]]()
        for source in read_sources(
            tx, scan, Shape(by, [total_of_column("", figure)], highest=asked)
        ):
            own = {tuple(row[:-1]): row[-1] for row in source}
            sums.update(own)
            if len(own) == asked:
                cut.append((set(own), max(0, min(own.values()))))
        # A group that a source has left out has at most that source's lowest sum there.
        doubts = {group: sum(most for has, most in cut if group not in has) for group in sums}
        known = (group for group in sums if all(group in has for has, _ in cut))
        first = nsmallest(count, known, key=lambda group: (-sums[group], group))
        if not cut:
            return first
        if len(first) == count and (least := sums[first[-1]]) >= sum(most for _, most in cut):
            rivals = (g for g, doubt in doubts.items() if doubt and sums[g] + doubt >= least)
            unsure = (g for g in sums if sums[g] >= least and any(g not in has for has, _ in cut))
            return list({*first, *rivals, *unsure})
        asked *= 4

"""Figures in arrays, under pairs of small keys, and how they are added up. Pure."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from meterbook.core.measures import LAST_USED

Array = NDArray[Any]


class Cells(NamedTuple):
    bucket_at: Array
    values_at: Array
    figures: dict[str, Array]


def distinct_pairs(bucket_at: Array, values_at: Array) -> tuple[Array, Array, Array]:
    """The two keys of each distinct pair, in order; and which pair each given one is."""
    keys, at = np.unique(bucket_at << 32 | values_at, return_inverse=True)
    return keys >> 32, keys & 2**32 - 1, at


def add_up(cells: Cells) -> Cells:
    """One cell for each distinct pair of keys."""
    bucket_at, values_at, at = distinct_pairs(cells.bucket_at, cells.values_at)
    totals = {}
    for name, figures in cells.figures.items():
        # NumPy's integers wrap round silently, so Python's take over where a sum could.
        largest = max(int(figures.max()), -int(figures.min()))
        fits = name == LAST_USED or largest * len(figures) < 2**63
        totals[name] = np.zeros(len(bucket_at), np.int64 if fits else object)
        merge = np.maximum if name == LAST_USED else np.add
        merge.at(totals[name], at, figures.astype(totals[name].dtype, copy=False))
    return Cells(bucket_at, values_at, totals)

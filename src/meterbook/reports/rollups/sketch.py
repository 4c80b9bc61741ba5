"""Latency as histograms that merge exactly, in any order. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from itertools import islice, pairwise
from typing import NamedTuple

import msgspec
import numpy as np

from meterbook.storage.log.cells import Array

POINTS_MAX = 1_000
_BIN_BITS = 16

# A sample's rank, its execution, its time, its TTFT and its latency.
Point = tuple[int, int, int, int, int]


def bins_of(values_ms: Array) -> Array:
    """Values that share their first seven bits share a bin. The bins are numbered with no gap."""
    shifts = np.maximum(0, np.frexp(values_ms)[1].astype(np.int64) - 7)
    return np.asarray(64 * shifts + (values_ms >> shifts))


def middle_of(bin_no: int) -> int:
    """Within 0.8% of each value in the bin."""
    shift = max(0, bin_no // 64 - 1)
    return (bin_no - 64 * shift << shift) + (1 << shift >> 1)


class Histogram(NamedTuple):
    max_ms: int
    bins: Array
    counts: Array

    def percentile(self, percent: int) -> int | None:
        """By nearest rank, of a histogram whose bins are in order."""
        total = int(self.counts.sum())
        rank = -(-total * percent // 100)
        if rank == total:
            return self.max_ms or None
        bin_no = int(self.bins[self.counts.cumsum().searchsorted(rank)])
        return min(middle_of(bin_no), self.max_ms)


class Sketch(NamedTuple):
    ttft: Histogram
    latency: Histogram


NO_SAMPLES = Histogram(0, np.zeros(0, np.int64), np.zeros(0, np.int64))


def sketches_of(group_at: Array, ttfts_ms: Array, latencies_ms: Array) -> Iterator[Sketch]:
    """One for each group of samples. The groups are numbered from 0, with no gap."""
    return map(Sketch, _histograms(group_at, ttfts_ms), _histograms(group_at, latencies_ms))


def _histograms(group_at: Array, values_ms: Array) -> Iterator[Histogram]:
    maxima = np.zeros(group_at.max(initial=-1) + 1, np.int64)
    np.maximum.at(maxima, group_at, values_ms)
    cells, counts = np.unique(group_at << _BIN_BITS | bins_of(values_ms), return_counts=True)
    bins = cells & 2**_BIN_BITS - 1
    for max_ms, (a, b) in zip(maxima.tolist(), spans_of(cells >> _BIN_BITS), strict=True):
        yield Histogram(max_ms, bins[a:b], counts[a:b])


def spans_of(group_at: Array) -> Iterator[tuple[int, int]]:
    """Where each group begins and ends, once they are in order."""
    return pairwise([0, *np.bincount(group_at).cumsum().tolist()])


def merged(histograms: Sequence[Histogram]) -> Histogram:
    """With each bin once, and in order."""
    maxima, bins, counts = zip(NO_SAMPLES, *histograms, strict=True)
    every_bin = np.concatenate(bins)
    totals = np.zeros(every_bin.max(initial=0) + 1, np.int64)
    np.add.at(totals, every_bin, np.concatenate(counts))
    used = np.flatnonzero(totals)
    return Histogram(max(maxima), used, totals[used])


def merged_sketches(sketches: Sequence[Sketch]) -> Sketch:
    return Sketch(merged([s.ttft for s in sketches]), merged([s.latency for s in sketches]))


def without(whole: Sketch, part: Sketch) -> Sketch | None:
    """Take some samples out of a sketch.

    Returns None if the maximum may be among them, because the next greatest value is not stored.
    """
    if any(taken.max_ms >= each.max_ms for each, taken in zip(whole, part, strict=True)):
        return None
    return merged_sketches([whole, Sketch._make(h._replace(counts=-h.counts) for h in part)])


# A histogram is stored as its maximum, the gaps between the numbers of its bins, and their counts.
_decode_histograms = msgspec.json.Decoder(list[tuple[int, list[int], list[int]]]).decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_point = msgspec.json.Decoder(Point).decode


def encode_sketch(sketch: Sketch) -> str:
    packed = []
    for max_ms, bins, counts in sketch:
        gaps = bins.copy()
        gaps[1:] -= bins[:-1]
        packed.append((max_ms, gaps.tolist(), counts.tolist()))
    return msgspec.json.encode(packed).decode()


def decode_sketch(text: str) -> Sketch:
    return Sketch._make(
        Histogram(max_ms, np.array(gaps, np.int64).cumsum(), np.array(counts, np.int64))
        for max_ms, gaps, counts in _decode_histograms(text)
    )


def encode_points(*runs: Iterable[Point]) -> str:
    """Merge some sorted runs of points, and encode the lowest."""
    return msgspec.json.encode(list(islice(merge(*runs), POINTS_MAX))).decode()


def decode_points(text: str) -> tuple[Iterator[Point], Point | None]:
    """The points in order, decoded as they are needed; and the last, if later ones were dropped."""
    items = _decode_items(text)
    last = _decode_point(items[-1]) if len(items) == POINTS_MAX else None
    return map(_decode_point, items), last

"""Latency as histograms that merge exactly, in any order. Pure."""

from heapq import nsmallest
from itertools import accumulate
from operator import sub

import msgspec
from msgspec import Struct

POINTS_MAX = 1_000

# A sample's rank, its execution, its time, its TTFT and its latency.
Point = tuple[int, int, int, int, int]


def bin_of(value_ms: int) -> int:
    """Values that share their first seven bits share a bin. The bins are numbered with no gap."""
    shift = max(0, value_ms.bit_length() - 7)
    return 64 * shift + (value_ms >> shift)


def middle_of(bin_no: int) -> int:
    """Within 0.8% of each value in the bin."""
    shift = max(0, bin_no // 64 - 1)
    return (bin_no - 64 * shift << shift) + (1 << shift >> 1)


class Histogram(Struct, gc=False):
    max_ms: int = 0
    counts: dict[int, int] = {}

    def add(self, value_ms: int, count: int = 1) -> None:
        bin_no = bin_of(value_ms)
        self.counts[bin_no] = self.counts.get(bin_no, 0) + count
        self.max_ms = max(self.max_ms, value_ms)

    def absorb(self, other: "Histogram") -> None:
        counts = self.counts
        for bin_no, count in other.counts.items():
            counts[bin_no] = counts.get(bin_no, 0) + count
        self.max_ms = max(self.max_ms, other.max_ms)

    def percentile(self, percent: int) -> int | None:
        """By nearest rank."""
        total = sum(self.counts.values())
        rank = -(-total * percent // 100)
        if rank == total:
            return self.max_ms or None
        for bin_no in sorted(self.counts):
            rank -= self.counts[bin_no]
            if rank <= 0:
                break
        return min(middle_of(bin_no), self.max_ms)


class Sketch(Struct, gc=False):
    ttft: Histogram = msgspec.field(default_factory=Histogram)
    latency: Histogram = msgspec.field(default_factory=Histogram)
    points: list[Point] = []

    def absorb(self, other: "Sketch") -> None:
        self.ttft.absorb(other.ttft)
        self.latency.absorb(other.latency)
        if other.points:
            self.points = nsmallest(POINTS_MAX, self.points + other.points)


# A histogram is stored as its maximum, the gaps between the numbers of its bins, and their counts.
_Packed = tuple[int, list[int], list[int]]
_decode = msgspec.json.Decoder(tuple[_Packed, _Packed, list[Point]]).decode


def encode_sketch(sketch: Sketch) -> str:
    """Equal sketches give equal text."""
    return msgspec.json.encode((_pack(sketch.ttft), _pack(sketch.latency), sketch.points)).decode()


def decode_sketch(text: str) -> Sketch:
    ttft, latency, points = _decode(text)
    return Sketch(_unpack(*ttft), _unpack(*latency), points)


def _pack(histogram: Histogram) -> _Packed:
    bins = sorted(histogram.counts)
    gaps = list(map(sub, bins, [0, *bins]))
    return histogram.max_ms, gaps, list(map(histogram.counts.__getitem__, bins))


def _unpack(max_ms: int, gaps: list[int], counts: list[int]) -> Histogram:
    return Histogram(max_ms, dict(zip(accumulate(gaps), counts, strict=True)))

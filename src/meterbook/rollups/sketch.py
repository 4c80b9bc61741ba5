"""Latency as histograms that merge exactly, in any order. Pure."""

from heapq import nsmallest

import msgspec
from msgspec import Struct

POINTS_MAX = 1_000

# A sample's rank, its execution, its time, its TTFT and its latency.
Point = tuple[int, int, int, int, int]


def bin_of(value_ms: int) -> int:
    """The middle of the values that share their first seven bits: within 0.8% of each."""
    shift = value_ms.bit_length() - 7
    return value_ms if shift <= 0 else (value_ms >> shift << shift) + (1 << shift - 1)


class Histogram(Struct, array_like=True, gc=False):
    max_ms: int = 0
    counts: dict[int, int] = {}

    def add(self, value_ms: int, count: int = 1) -> None:
        bin_ms = bin_of(value_ms)
        self.counts[bin_ms] = self.counts.get(bin_ms, 0) + count
        self.max_ms = max(self.max_ms, value_ms)

    def absorb(self, other: "Histogram") -> None:
        counts = self.counts
        for bin_ms, count in other.counts.items():
            counts[bin_ms] = counts.get(bin_ms, 0) + count
        self.max_ms = max(self.max_ms, other.max_ms)

    def percentile(self, percent: int) -> int | None:
        """By nearest rank."""
        total = sum(self.counts.values())
        rank = -(-total * percent // 100)
        if rank == total:
            return self.max_ms or None
        for bin_ms in sorted(self.counts):
            rank -= self.counts[bin_ms]
            if rank <= 0:
                break
        return min(bin_ms, self.max_ms)


class Sketch(Struct, array_like=True, gc=False):
    ttft: Histogram = msgspec.field(default_factory=Histogram)
    latency: Histogram = msgspec.field(default_factory=Histogram)
    points: list[Point] = []

    def absorb(self, other: "Sketch") -> None:
        self.ttft.absorb(other.ttft)
        self.latency.absorb(other.latency)
        if other.points:
            self.points = nsmallest(POINTS_MAX, self.points + other.points)


decode_sketch = msgspec.json.Decoder(Sketch).decode


def encode_sketch(sketch: Sketch) -> str:
    """Bins are written in order, so that equal sketches are equal text."""
    for histogram in (sketch.ttft, sketch.latency):
        histogram.counts = dict(sorted(histogram.counts.items()))
    return msgspec.json.encode(sketch).decode()

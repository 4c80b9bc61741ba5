"""Sets of sequence numbers, kept as sorted ranges with both ends included. Pure."""

from collections.abc import Iterable
from itertools import chain

Ranges = list[tuple[int, int]]


def up_to(last: int) -> Ranges:
    return [(1, last)] if last > 0 else []


def of_numbers(numbers: Iterable[int]) -> Ranges:
    return union([(number, number) for number in numbers])


def union(*sets: Ranges) -> Ranges:
    merged: Ranges = []
    for first, last in sorted(chain(*sets)):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged


def without(whole: Ranges, taken: Ranges) -> Ranges:
    left: Ranges = []
    place = 0
    for first, last in whole:
        while place < len(taken) and taken[place][0] <= last:
            low, high = taken[place]
            if first < low:
                left.append((first, low - 1))
            first = max(first, high + 1)
            if high > last:
                break
            place += 1
        if first <= last:
            left.append((first, last))
    return left


def size(ranges: Ranges) -> int:
    return sum(last - first + 1 for first, last in ranges)

"""Reads the log as arrays, for the rollups to fold."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter

import numpy as np
from sqlalchemy import select

from meterbook.calendar import Calendar, Grain
from meterbook.db.schema import label_sets
from meterbook.db.transaction import Row, Transaction
from meterbook.dimensions import LABELS
from meterbook.log.cells import Array, Cells, add_up
from meterbook.log.reading import Shape, query_of_files, query_of_stretch
from meterbook.log.scan import Basis, Scan, locate
from meterbook.measures import LAST_USED, MEASURES, MONEY_MEASURES
from meterbook.times import MINUTE_MS

_COLUMNS = ("label_no", "occurred_ms", "booked_ms", "fact_id", "sample_rank", *MEASURES)
_SHAPE = Shape(_COLUMNS)
_FILES_PER_PAGE = 2


class Lines:
    """Some lines, in no order. Each has a number in each of `columns`, and an org and labels."""

    def __init__(self, tx: Transaction, numbers: Iterable[Array]) -> None:
        self.columns: dict[str, Array] = dict(zip(_COLUMNS, numbers, strict=True))
        is_use = (self.columns["requests"] > 0) | (self.columns["executions"] > 0)
        self.columns[LAST_USED] = self.columns["occurred_ms"] * is_use
        label_nos, self.labels_at = np.unique(self.columns["label_no"], return_inverse=True)
        wanted = select(label_sets).where(tx.one_of(label_sets.c.label_no, label_nos.tolist()))
        found = {row[0]: row[2:] for row in tx.rows(wanted)}
        self.labels: list[Row] = [found[number] for number in label_nos.tolist()]
        self._buckets: dict[Row, tuple[Array, Array]] = {}
        self._summed: dict[Row, Cells] = {}

    def values(self, names: Sequence[str]) -> tuple[list[Row], Array]:
        """Each distinct org with its values of some labels, and which one each of `labels` has."""
        places = [0, *(1 + LABELS.index(name) for name in names)]
        pick = itemgetter(*places) if names else itemgetter(slice(1))
        found: dict[Row, int] = {}
        at = [found.setdefault(values, len(found)) for values in map(pick, self.labels)]
        return list(found), np.array(at, np.int64)

    def buckets(self, calendar: Calendar, grain: Grain, basis: Basis) -> tuple[Array, Array]:
        """The beginning of each bucket that has a line, and which one each line is in."""
        if (calendar, grain, basis) not in self._buckets:
            times, starts, end_ms = self.columns[f"{basis}_ms"], [], 0
            # Since 2000 every zone's buckets have begun on a whole minute.
            for minute in np.unique(times // MINUTE_MS).tolist():
                if minute * MINUTE_MS >= end_ms:
                    start_ms, end_ms = calendar.bucket(grain, minute * MINUTE_MS)
                    starts.append(start_ms)
            at = np.searchsorted(starts, times, side="right") - 1
            self._buckets[calendar, grain, basis] = np.array(starts, np.int64), at
        return self._buckets[calendar, grain, basis]

    def summed(self, calendar: Calendar, grain: Grain, basis: Basis) -> Cells:
        """By bucket and by `labels`. This leaves each cut of each rollup far less to add."""
        if (calendar, grain, basis) not in self._summed:
            names = MONEY_MEASURES if basis == "booked" else (*MEASURES, LAST_USED)
            # Most measures are zero throughout a page.
            live = {name: self.columns[name] for name in names if self.columns[name].any()}
            each = Cells(self.buckets(calendar, grain, basis)[1], self.labels_at, live)
            self._summed[calendar, grain, basis] = add_up(each)
        return self._summed[calendar, grain, basis]


def read_lines(tx: Transaction, scan: Scan) -> Lines:
    nothing = np.empty((len(_COLUMNS), 0), np.int64)
    return Lines(tx, map(np.concatenate, zip(nothing, *_numbers(tx, scan), strict=True)))


def pages_of_lines(tx: Transaction, scan: Scan) -> Iterator[Lines]:
    """Any number of lines, in bounded memory."""
    return (Lines(tx, numbers) for numbers in _numbers(tx, scan))


def _numbers(tx: Transaction, scan: Scan) -> Iterator[Iterable[Array]]:
    """Pages, each an array for each column."""
    file_names, stretches = locate(tx, scan)
    for first in range(0, len(file_names), _FILES_PER_PAGE):
        from meterbook.db import duck

        page = file_names[first : first + _FILES_PER_PAGE]
        yield duck.arrays(*query_of_files(tx, page, scan, _SHAPE))
    for stretch in stretches:
        for rows in tx.pages(query_of_stretch(stretch, scan, _SHAPE)):
            flat = np.fromiter(chain.from_iterable(rows), np.int64, len(rows) * len(_COLUMNS))
            yield flat.reshape(-1, len(_COLUMNS)).T

"""Reads the log as arrays, for the rollups to fold."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from sqlalchemy import Text, cast, func, select

from meterbook.core.calendar import Calendar, Grain
from meterbook.core.dimensions import LABELS
from meterbook.core.measures import BOOKED_MEASURES, LAST_USED, MEASURES
from meterbook.core.times import MINUTE_MS
from meterbook.storage.labels import column_of, numbered_labels
from meterbook.storage.log.cells import Array, Cells, add_up
from meterbook.storage.log.head import read_head
from meterbook.storage.log.reading import from_clickhouse, query_of_files, query_of_table
from meterbook.storage.log.scan import Basis, Scan, TableSlice, locate
from meterbook.storage.log.shape import Shape
from meterbook.storage.overflow import with_other
from meterbook.storage.row import SOURCE_OF
from meterbook.storage.schema import book_rows, tag_sets
from meterbook.storage.transaction import Row, Transaction

_COLUMNS = ("label_no", "occurred_ms", "booked_ms", "fact_id", "sample_rank", *MEASURES)
# A page holds about this many columns of whole segments.
_FILE_COLUMNS_PER_PAGE = 40
_EVENTS_PER_READ = 30_000


class Grid(NamedTuple):
    """The buckets of a rollup. Before `hours_from_ms`, which begins a day, it has only days."""

    calendar: Calendar
    hours_from_ms: int
    days_from_ms: int = 0

    def first_ms(self, grain: Grain) -> int:
        return self.days_from_ms if grain == "day" else self.hours_from_ms


class Lines:
    """Some lines, in no order. Each has a number in each of `columns`, and an org and labels."""

    def __init__(self, tx: Transaction, names: Sequence[str], numbers: Iterable[Array]) -> None:
        """A measure that is not among the names is zero throughout."""
        given: dict[str, Array] = dict(zip(names, numbers, strict=True))
        self.columns = dict.fromkeys(MEASURES, np.zeros_like(given["label_no"])) | given
        is_use = (self.columns["requests"] > 0) | (self.columns["executions"] > 0)
        self.columns[LAST_USED] = self.columns["occurred_ms"] * is_use
        labels, self.labels_at = read_labels(tx, self.columns["label_no"])
        self.erasures = read_head(tx).erasures
        self.labels = with_other(tx, labels, LABELS)
        self._buckets: dict[Row, tuple[Array, Array]] = {}
        self._summed: dict[Row, Cells] = {}

    def buckets(self, grid: Grid, grain: Grain, basis: Basis) -> tuple[Array, Array]:
        """The beginning of each bucket that has a line, and which one each line is in.

        Lines that are too old for the grain all fall in the last bucket before the grid's first.
        """
        if (grid, grain, basis) not in self._buckets:
            times = np.maximum(self.columns[f"{basis}_ms"], grid.first_ms(grain) - 1)
            starts, end_ms = [], 0
            # Since 2000 every zone's buckets have begun on a whole minute.
            for minute in sorted(set((times // MINUTE_MS).tolist())):
                if minute * MINUTE_MS >= end_ms:
                    start_ms, end_ms = grid.calendar.bucket(grain, minute * MINUTE_MS)
                    starts.append(start_ms)
            at = np.searchsorted(starts, times, side="right") - 1
            self._buckets[grid, grain, basis] = np.array(starts, np.int64), at
        return self._buckets[grid, grain, basis]

    def summed(self, grid: Grid, grain: Grain, basis: Basis) -> Cells:
        """By bucket and by `labels`. This leaves each grouping of each rollup far less to add."""
        if (grid, grain, basis) not in self._summed:
            names = BOOKED_MEASURES if basis == "booked" else (*MEASURES, LAST_USED)
            # Most measures are zero throughout a page.
            live = {name: self.columns[name] for name in names if self.columns[name].any()}
            each = Cells(self.buckets(grid, grain, basis)[1], self.labels_at, live)
            self._summed[grid, grain, basis] = add_up(each)
        return self._summed[grid, grain, basis]


def read_labels(tx: Transaction, label_nos: Array) -> tuple[list[Row], Array]:
    """Each distinct org with its labels, and which one each of the numbers names."""
    distinct, at = np.unique(label_nos, return_inverse=True)
    found = numbered_labels(tx, distinct.tolist())
    return [found[number] for number in distinct.tolist()], at


def read_tag_values(tx: Transaction, tag_nos: Array, name: str) -> tuple[list[Row], Array]:
    """As `distinct_values`, for the session or one tag. The org is left empty."""
    distinct, at = np.unique(tag_nos, return_inverse=True)
    wanted = tx.one_of(tag_sets.c.tag_no, distinct.tolist())
    rows = tx.rows(select(column_of(name)).where(wanted).order_by(tag_sets.c.tag_no))
    found: dict[Row, int] = {}
    places = [found.setdefault(("", value), len(found)) for (value,) in rows]
    return list(found), np.array(places, np.int64)[at]


def distinct_values(labels: Sequence[Row], names: Sequence[str]) -> tuple[list[Row], Array]:
    """Each distinct org with its values of some labels, and which one each of `labels` has."""
    places = [0, *(1 + LABELS.index(name) for name in names)]
    pick = itemgetter(*places) if names else itemgetter(slice(1))
    found: dict[Row, int] = {}
    at = [found.setdefault(values, len(found)) for values in map(pick, labels)]
    return list(found), np.array(at, np.int64)


def read_lines(tx: Transaction, scan: Scan) -> Lines:
    nothing = np.empty((len(names := _used_columns(tx)), 0), np.int64)
    pages = read_arrays(tx, scan, names)
    return Lines(tx, names, map(np.concatenate, zip(nothing, *pages, strict=True)))


def pages_of_lines(tx: Transaction, scan: Scan) -> Iterator[Lines]:
    """Any number of lines, in bounded memory."""
    names = _used_columns(tx)
    return (Lines(tx, names, numbers) for numbers in read_arrays(tx, scan, names))


def _used_columns(tx: Transaction) -> list[str]:
    unused = read_head(tx).unused_measures()
    return [name for name in _COLUMNS if name not in unused]


def read_arrays(tx: Transaction, scan: Scan, names: Sequence[str]) -> Iterator[Iterable[Array]]:
    """Pages of some columns of numbers, each page an array for each column."""
    loaded, scan = from_clickhouse(tx, scan, shape := Shape(names))
    while page_of_rows := list(islice(loaded, 50_000)):
        yield np.array(page_of_rows, np.int64).T
    file_names, table_slices = locate(tx, scan, _EVENTS_PER_READ)
    files_per_page = max(2, _FILE_COLUMNS_PER_PAGE // len(names))
    for first in range(0, len(file_names), files_per_page):
        from meterbook.storage.dialects import duck

        page = file_names[first : first + files_per_page]
        yield duck.arrays(*query_of_files(tx, page, scan, shape))
    for table_slice in table_slices:
        if len((arrays := arrays_of_table(tx, table_slice, scan, names))[0]):
            yield arrays


def arrays_of_table(
    tx: Transaction, table_slice: TableSlice, scan: Scan, names: Sequence[str]
) -> list[Array]:
    """Only the stored columns are read, each as one text. That makes no object for a number."""
    columns = sorted({"measures", *(SOURCE_OF.get(name, [name])[0] for name in names)})
    stored = (book_rows.c["request_ms" if n == "occurred_ms" else n] for n in columns)
    joined = (func.aggregate_strings(cast(column, Text), ",") for column in stored)
    wanted = query_of_table(table_slice, scan, Shape([])).add_columns(*joined)
    texts = zip(columns, tx.row(wanted), strict=True)
    read = {name: np.fromstring(text or "", np.int64, sep=",") for name, text in texts}
    return [
        read[source[0]] * (read["measures"] >> source[1] & 1) if source else read[name]
        for name in names
        for source in [SOURCE_OF.get(name)]
    ]

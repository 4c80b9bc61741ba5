"""Plans a Query: whole days, hours and minutes from a rollup; the rest from the log.

The rollup and the ragged edges are read up to the checkpoint, and the log after it is added, all
in the caller's one snapshot. So the answer is current however far the rollup lags.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice, pairwise
from math import gcd
from operator import itemgetter
from typing import Any, NamedTuple

from meterbook.books.owners.teams import read_teams
from meterbook.core.calendar import LAST_BUCKET_MS, Calendar, Grain
from meterbook.core.dimensions import BOUNDED, TEAM
from meterbook.core.errors import BadInput
from meterbook.core.measures import LAST_USED, Folded
from meterbook.core.provider_ids import without_ids
from meterbook.core.times import DAY_MS, LAST_MS, MINUTE_MS
from meterbook.reports.rollups.additive import Additive, Vector, combine
from meterbook.reports.rollups.rollup import GRAINS, Grouping, Rollup
from meterbook.reports.rollups.runner import read_checkpoint
from meterbook.reports.stats.query import Query
from meterbook.storage.labels import Filters, crossings_in, during
from meterbook.storage.log.loads import usable
from meterbook.storage.log.reading import read_rows
from meterbook.storage.log.scan import Range, Scan, is_few, silent_until
from meterbook.storage.log.shape import Shape, expression_of, total_of_column
from meterbook.storage.moves import Moves, cut_at
from meterbook.storage.overflow import needs_log, with_other
from meterbook.storage.rollup_rows import Buckets, RollupRead, read_rollup
from meterbook.storage.sessions import narrowed
from meterbook.storage.transaction import Row, Transaction

GROUPS_MAX = 200_000
_PARTS_MAX = 16
_SURPLUS_LINES_MAX = 10_000

# The ranges to read at each grain of the rollup; under None, those to read from the log.
Cover = dict[Grain | None, list[Range]]


class Plan:
    """Where each part of a query is read from.

    Each row that it gives has a time, then the values that are grouped by, then the figures.
    """

    def __init__(
        self,
        tx: Transaction,
        query: Query,
        rollup: Rollup,
        grain: Grain | None,
        by: Sequence[str],
        can_subtract: bool,
    ) -> None:
        """With no grain, the whole range is one bucket."""
        self._tx, self._query, self._rollup, self._by = tx, query, rollup, by
        self._hidden_place = by.index("endpoint") if query.hides_ids and "endpoint" in by else None
        within = (query.start_ms, query.end_ms)
        edges = query.calendar.edges(grain, *within) if grain else list(within)
        self.bucket_starts = edges[:-1]
        self._by_time = len(edges) > 2
        # The longest span of time that cannot straddle two buckets.
        self._slot_ms = gcd(*edges) if self._by_time else DAY_MS * 2**32
        self.checkpoint = read_checkpoint(tx, rollup)
        loaded_seq = usable(tx).last_seq
        self.lag = max(0, query.head.event_seq - max(self.checkpoint.seq, loaded_seq))
        # What is booked in a range can have occurred at any time.
        occurred = within if query.basis == "occurred" else (0, LAST_MS)
        filters = during(query.filters, *occurred)
        teams = read_teams(tx, query.org_ids[0]).during(*occurred) if TEAM in by else None
        moves = (crossings_in(filters), teams.move_times() if teams else {})
        is_by_log = query.basis == "booked" and any(moves)
        self._grouping = None if is_by_log else _narrowest_grouping(rollup, query, filters, by)
        # With ClickHouse the rollups stand still. They serve only while it is behind them.
        is_usable = self.checkpoint.seq > loaded_seq and not self.checkpoint.last_error
        self._cover: Cover = {}
        self._surplus: list[Range] = []
        if self._grouping and is_usable and not needs_log(tx, query.org_ids, query.filters):
            end_ms, self._surplus = _reach(tx, query, self.checkpoint.seq, can_subtract)
            edges = [query.start_ms, *edges[1:-1], end_ms]
            hours_from_ms = self.checkpoint.hours_from_ms
            self._cover = _cover(query, self._grouping, grain, edges, hours_from_ms, moves)
        ranges = narrowed(tx, query.filters, within) if query.basis == "occurred" else [within]
        self.whole = Scan(
            0, query.head.event_seq, query.org_ids, ranges, query.basis, filters, teams=teams
        )

    @property
    def uses_rollup(self) -> bool:
        return any(self._cover)

    @property
    def groups(self) -> list[str]:
        """What lines are grouped by, for `key_of`."""
        time = f"{self._query.basis}_ms"
        return [f"{time} - {time} % {self._slot_ms}", *self._by]

    def key_of(self, row: Any) -> Row:
        starts = self.bucket_starts
        start_ms = starts[max(0, bisect_right(starts, row[0]) - 1)]
        return start_ms, *self.shown(row[1 : 1 + len(self._by)])

    def shown(self, values: Row) -> Row:
        """The values that are grouped by, as the caller may see them."""
        if (place := self._hidden_place) is None:
            return values
        return *values[:place], without_ids(values[place]), *values[place + 1 :]

    def log_scans(self) -> list[Scan]:
        """All that the rollup does not serve."""
        if not self.uses_rollup:
            return [self.whole]
        seq, edges = self.checkpoint.seq, self._cover.get(None, [])
        return [
            self.whole._replace(through_seq=seq, ranges=edges),
            self.whole._replace(after_seq=seq),
        ]

    def surplus(self) -> Scan:
        """What the rollup serves from past the range's end."""
        ranges = self._surplus if self.uses_rollup else []
        return self.whole._replace(through_seq=self.checkpoint.seq, ranges=ranges)

    def log_rows(self, aggregates: Sequence[str]) -> Iterator[Any]:
        groups = self.groups
        for scan in self.log_scans():
            yield from grouped_rows(self._tx, scan, Shape(groups, aggregates))
        negated = [f"-{aggregate}" for aggregate in aggregates]
        yield from grouped_rows(self._tx, self.surplus(), Shape(groups, negated))

    def rollup_rows(self, columns: Sequence[str], summed: bool) -> Iterator[Any]:
        buckets = [
            Buckets(self.checkpoint.generation, GRAINS[grain], *each)
            for grain, ranges in self._cover.items()
            if grain
            for each in ranges
        ]
        if not buckets or self._grouping is None:
            return iter(())
        wanted = RollupRead(
            table=self._rollup.table,
            grouping_no=self._grouping.number,
            labels=self._grouping.columns,
            org_ids=self._query.org_ids,
            buckets=buckets,
            filters=self.whole.filters,
            by=self._by,
            by_time=self._by_time,
            teams=self.whole.teams,
        )
        return read_rollup(self._tx, wanted, columns, summed)


class Table(NamedTuple):
    """`sums` is keyed by a bucket's beginning, then the values grouped by. It has no empty row."""

    sums: dict[Row, Folded]
    bucket_starts: list[int]
    lag: int


def aggregate(
    tx: Transaction,
    query: Query,
    rollup: Additive,
    grain: Grain | None,
    by: Sequence[str] = (),
    only: Collection[str] | None = None,
) -> Table:
    """`only` names the measures that are needed; the rest are left at 0."""
    wanted = [name for name in rollup.measures_by(query.basis) if not only or name in only]
    unused = query.head.unused_measures()
    measures = [name for name in wanted if name not in unused] or wanted
    ends_in_last_use, parts = LAST_USED in measures, defaultdict[Row, list[Vector]](list)
    plan = Plan(tx, query, rollup, grain, by, can_subtract=not ends_in_last_use)
    for row in chain(
        plan.rollup_rows(measures, summed=True),
        plan.log_rows([total_of_column(name, expression_of(name)) for name in measures]),
    ):
        vectors = parts[plan.key_of(row)]
        vectors.append(row[1 + len(by) :])
        if len(vectors) > _PARTS_MAX:
            vectors[:] = [combine(vectors, ends_in_last_use)]
        check_group_count(len(parts))
    places = (measures.index(n) if n in measures else -1 for n in Folded.__struct_fields__)
    spread, sums = itemgetter(*places), {}
    for key, vectors in parts.items():
        vector = combine(vectors, ends_in_last_use)
        if any(vector[:-1] if ends_in_last_use else vector):
            sums[key] = Folded(*spread((*vector, 0)))
    return Table(sums, plan.bucket_starts, plan.lag)


def grouped_rows(tx: Transaction, scan: Scan, shape: Shape) -> Iterator[Any]:
    """Groups of the log's lines, with `(other)` wherever a rollup would have it."""
    if not any(name in BOUNDED for name in shape.columns):
        yield from read_rows(tx, scan, shape)
        return
    rows = read_rows(tx, scan, shape._replace(columns=["org_id", *shape.columns]))
    while page := list(islice(rows, 5_000)):
        yield from (row[1:] for row in with_other(tx, page, shape.columns, scan.filters))


def check_group_count(count: int) -> None:
    if count > GROUPS_MAX:
        raise BadInput(f"by: makes more than {GROUPS_MAX:,} groups; narrow the range or filter")


def _narrowest_grouping(
    rollup: Rollup, query: Query, filters: Filters, by: Sequence[str]
) -> Grouping | None:
    needed = {"account" if name == TEAM else name for name in (*filters, *by)}
    return next(
        (c for c in rollup.groupings if c.basis == query.basis and needed <= {*c.columns}), None
    )


def _reach(
    tx: Transaction, query: Query, checkpoint_seq: int, can_subtract: bool
) -> tuple[int, list[Range]]:
    """How far past its end a range is read from a rollup, and the surplus to take off again.

    Most ranges end now, or a moment ago. This lets the rollup serve the current hour, however
    busy that is.
    """
    end_ms = query.end_ms
    if not query.start_ms < end_ms < LAST_BUCKET_MS - DAY_MS:
        return end_ms, []
    midnight_ms = query.installation.calendar.ceiling("day", end_ms)
    if query.basis == "booked":
        last_booked_ms = max(query.head.booked_ms, query.head.ahead_ms)
        return midnight_ms if last_booked_ms < end_ms else end_ms, []
    rest = (end_ms, midnight_ms)
    silent_ms = silent_until(tx, checkpoint_seq, query.org_ids, rest)
    is_just_past = silent_ms < midnight_ms and query.now_ms - end_ms < MINUTE_MS
    surplus = Scan(0, checkpoint_seq, query.org_ids, [rest])
    if can_subtract and is_just_past and is_few(tx, surplus, _SURPLUS_LINES_MAX):
        return midnight_ms, [rest]
    return silent_ms, []


def _cover(
    query: Query,
    grouping: Grouping,
    grain: Grain | None,
    edges: list[int],
    hours_from_ms: int,
    moves: Sequence[Moves],
) -> Cover:
    """A bucket in which someone moved between teams is read at a finer grain, or from the log."""
    stored = query.installation.calendar
    grains = [
        each for each in grouping.grains if grain is None or GRAINS[each] >= GRAINS.get(grain, 0)
    ]
    # A stored bucket serves another zone only where it falls inside one of that zone's.
    pieces = pairwise(edges if query.calendar.name != stored.name else (edges[0], edges[-1]))
    cover: Cover = {}
    days: list[Grain] = ["day"] if "day" in grains and grouping.has_old_days else []
    for start_ms, end_ms in cut_at(pieces, *moves):
        _split(cover, stored, days, start_ms, min(end_ms, hours_from_ms))
        _split(cover, stored, grains, max(start_ms, hours_from_ms), end_ms)
    return cover


def _split(cover: Cover, stored: Calendar, grains: list[Grain], start_ms: int, end_ms: int) -> None:
    if start_ms >= end_ms:
        return
    if not grains:
        _extend(cover.setdefault(None, []), start_ms, end_ms)
        return
    first_ms, last_ms = stored.ceiling(grains[0], start_ms), stored.floor(grains[0], end_ms)
    if first_ms >= last_ms:
        _split(cover, stored, grains[1:], start_ms, end_ms)
        return
    _split(cover, stored, grains[1:], start_ms, first_ms)
    _extend(cover.setdefault(grains[0], []), first_ms, last_ms)
    _split(cover, stored, grains[1:], last_ms, end_ms)


def _extend(ranges: list[Range], start_ms: int, end_ms: int) -> None:
    if ranges and ranges[-1][1] == start_ms:
        start_ms = ranges.pop()[0]
    ranges.append((start_ms, end_ms))

"""Folds lines of the log into a rollup's rows. Pure, so any paging gives the same sums."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from meterbook.calendar import Calendar, Grain
from meterbook.db.schema import ROLLUP_VALUES_MAX
from meterbook.db.transaction import Row
from meterbook.digests import digest64
from meterbook.log.reading import Basis
from meterbook.rollups.kinds import GRAINS, Rollup
from meterbook.times import MINUTE_MS

Vector = tuple[int, ...]


def columns_read(rollup: Rollup) -> list[str]:
    """The columns of the log that `fold` takes, in order."""
    grouped = dict.fromkeys(name for cut in rollup.cuts for name in cut.columns)
    return ["org_id", "occurred_ms", "booked_ms", *grouped, *rollup.measures]


def fold(rollup: Rollup, lines: Sequence[Any], calendar: Calendar, generation: int) -> list[Row]:
    """What to add to the rollup's table. A row that would add nothing is left out."""
    if not lines:
        return []
    column = dict(zip(columns_read(rollup), zip(*lines, strict=True), strict=True))
    rows: list[Row] = []
    bases: dict[Basis, None] = dict.fromkeys(cut.basis for cut in rollup.cuts)
    for basis in bases:
        # Most measures are zero throughout a page, and need no adding.
        live = [name for name in rollup.measures_by(basis) if any(column[name])]
        vectors = list(zip(*(column[name] for name in live), strict=True))
        places = [live.index(name) if name in live else len(live) for name in rollup.measures]
        hours = [_floor(calendar, "hour", ms // MINUTE_MS) for ms in column[f"{basis}_ms"]]
        for cut in rollup.cuts:
            if cut.basis != basis or not live:
                continue
            keys = zip(hours, column["org_id"], *(column[n] for n in cut.columns), strict=True)
            by_hour = _sum_by(keys, vectors)
            days = [(_floor(calendar, "day", k[0] // MINUTE_MS), *k[1:]) for k in by_hour]
            by_day = _sum_by(days, by_hour.values())
            for grain, sums in ((GRAINS["hour"], by_hour), (GRAINS["day"], by_day)):
                for key, vector in sums.items():
                    if any(vector):
                        head = (generation, key[1], cut.number, grain, key[0])
                        spread = map((*vector, 0).__getitem__, places)
                        rows.append((*head, *_stored_values(key[2:]), *spread))
    return rows


def _sum_by(keys: Iterable[Row], vectors: Iterable[Vector]) -> dict[Row, Vector]:
    groups: dict[Row, list[Vector]] = defaultdict(list)
    for key, vector in zip(keys, vectors, strict=True):
        groups[key].append(vector)
    return {
        key: group[0] if len(group) == 1 else tuple(map(sum, zip(*group, strict=True)))
        for key, group in groups.items()
    }


@lru_cache(maxsize=20_000)
def _floor(calendar: Calendar, grain: Grain, minute: int) -> int:
    """Since 2000 every zone's buckets have begun on a whole minute."""
    return calendar.floor(grain, minute * MINUTE_MS)


@lru_cache(maxsize=20_000)
def _stored_values(values: Row) -> Row:
    return digest64(values), *values, *[""] * (ROLLUP_VALUES_MAX - len(values))

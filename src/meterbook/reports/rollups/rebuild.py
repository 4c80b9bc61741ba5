"""Rebuilds rollups into shadow rows, then switches to them all at once.

Shadow rows are a new generation in the same table, which no reader looks at until the checkpoint
names it. So the switch is one small write, however large the rollup.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, and_, select, tuple_, update

from meterbook.core.calendar import LAST_BUCKET_MS, Calendar
from meterbook.core.errors import BadInput, Conflict
from meterbook.core.times import MINUTE_MS, Clock
from meterbook.reports.rollups.kinds import ROLLUPS
from meterbook.reports.rollups.rollup import KEY_SIZE, Rollup, grid_at
from meterbook.reports.rollups.runner import read_checkpoint
from meterbook.storage.database import Database
from meterbook.storage.installation import change_installation, read_installation
from meterbook.storage.log.head import read_head
from meterbook.storage.log.lines import Grid, pages_of_lines, read_lines
from meterbook.storage.log.scan import Range, Scan
from meterbook.storage.schema import checkpoints
from meterbook.storage.transaction import Row, Transaction

# A rebuild that has written nothing for this long has died.
SILENCE_MS_MAX = MINUTE_MS
PAGE_SIZE = 120_000
# Usage spread thinly over time makes up to two dozen rows from each event.
_ROWS_HELD_MAX = 60_000
_ROWS_PER_WRITE = 4_000
_ROWS_PER_REMOVAL = 10_000
# Catching up stops when this few events are left. The switch folds them while it holds the lock.
_LAST_EVENTS_MAX = 200
_CATCH_UP_ROUNDS_MAX = 50


@dataclass
class _Shadow:
    rollup: Rollup
    generation: int
    grid: Grid
    seq: int = 0


class Rebuild:
    def __init__(self, db: Database, clock: Clock, progress: Callable[[float], None]) -> None:
        self._db, self._clock, self._progress = db, clock, progress

    def run(
        self, rollups: Sequence[Rollup], within: Range | None = None, zone: Calendar | None = None
    ) -> None:
        """`within` is widened to whole days. The rows outside it are kept as they are."""
        with self._db.read() as tx:
            zone = zone if zone and zone.name != read_installation(tx).calendar.name else None
        if zone and (within or len(rollups) < len(ROLLUPS)):
            raise BadInput("timezone: a change of zone rebuilds every kind and every day")
        self._begin(rollups, zone)
        for shadow in self._shadows:
            _remove_older_rows(self._db, shadow.rollup, shadow.generation)
            if within:
                self._fill_range(shadow, within)
        for _ in range(_CATCH_UP_ROUNDS_MAX):
            # The live rollups move on meanwhile, so each round leaves less to the next.
            if self._catch_up() <= _LAST_EVENTS_MAX:
                break
        self._switch()
        for shadow in self._shadows:
            _remove_older_rows(self._db, shadow.rollup, shadow.generation)

    def _begin(self, rollups: Sequence[Rollup], zone: Calendar | None) -> None:
        """Takes over from any rebuild of the same kinds, whether it is running or has died."""
        with self._db.write(background=True) as tx:
            locked = _lock(tx, rollups)
            self._calendar = zone or read_installation(tx).calendar
            grid = grid_at(self._calendar, self._clock())
            self._shadows = [
                _Shadow(r, locked[r.name].shadow_generation + 1, grid) for r in rollups
            ]
            for shadow in self._shadows:
                tx.execute(
                    update(checkpoints)
                    .where(checkpoints.c.name == shadow.rollup.name)
                    .values(shadow_generation=shadow.generation, shadow_seen_ms=self._clock())
                )
            self._total = max(1, sum(checkpoint.seq for checkpoint in locked.values()))

    def _fill_range(self, shadow: _Shadow, within: Range) -> None:
        rollup, stored = shadow.rollup, shadow.rollup.table.c
        start_ms = self._calendar.floor("day", within[0])
        end_ms = self._calendar.ceiling("day", min(within[1], LAST_BUCKET_MS))
        with self._db.read() as tx:
            live = read_checkpoint(tx, rollup)
            if live.seq:
                shadow.grid = Grid(self._calendar, live.hours_from_ms)
            outside = (stored.bucket_ms < start_ms) | (stored.bucket_ms >= end_ms)
            kept = select(rollup.table).where(stored.generation == live.generation, outside)
            for rows in tx.pages(kept, _ROWS_PER_WRITE):
                self._write(shadow, ((shadow.generation, *row[1:]) for row in rows))
            for basis in {grouping.basis for grouping in rollup.groupings}:
                scan = Scan(0, live.seq, None, [(start_ms, end_ms)], basis)
                for lines in pages_of_lines(tx, scan):
                    self._write(shadow, rollup.fold(lines, shadow.grid, shadow.generation, basis))
            shadow.seq = min(live.seq, read_head(tx).event_seq)

    def _catch_up(self) -> int:
        """Fold up to where the live rollups are now, and return how many events that was."""
        with self._db.read() as tx:
            head_seq = read_head(tx).event_seq
            targets = [(s, min(read_checkpoint(tx, s.rollup).seq, head_seq)) for s in self._shadows]
        count: int = max(target_seq - shadow.seq for shadow, target_seq in targets)
        while behind := [(shadow, seq) for shadow, seq in targets if shadow.seq < seq]:
            after_seq = min(shadow.seq for shadow, _ in behind)
            together = [(shadow, seq) for shadow, seq in behind if shadow.seq == after_seq]
            through_seq = min(after_seq + PAGE_SIZE, *(seq for _, seq in together))
            with self._db.read() as tx:
                lines = read_lines(tx, Scan(after_seq, through_seq))
            for shadow, _ in together:
                self._write(shadow, shadow.rollup.fold(lines, shadow.grid, shadow.generation))
                shadow.seq = through_seq
                self._progress(sum(each.seq for each in self._shadows) / self._total)
        return count

    def _write(self, shadow: _Shadow, rows: Iterator[Row]) -> None:
        while held := sorted(islice(rows, _ROWS_HELD_MAX), key=lambda row: row[:KEY_SIZE]):
            for first in range(0, len(held), _ROWS_PER_WRITE):
                with self._db.read() as tx:
                    page = shadow.rollup.prepare(tx, held[first : first + _ROWS_PER_WRITE])
                with self._db.write(background=True) as tx:
                    self._hold(tx)
                    shadow.rollup.store(tx, page)

    def _hold(self, tx: Transaction) -> dict[str, Any]:
        """Lock the checkpoints and renew our claim on them. Raise if another rebuild took over."""
        locked = _lock(tx, [shadow.rollup for shadow in self._shadows])
        if any(locked[s.rollup.name].shadow_generation != s.generation for s in self._shadows):
            raise Conflict("another rebuild has taken over from this one")
        ours = checkpoints.c.name.in_(locked)
        tx.execute(update(checkpoints).where(ours).values(shadow_seen_ms=self._clock()))
        return locked

    def _switch(self) -> None:
        with self._db.write(background=True) as tx:
            locked, head_seq = self._hold(tx), read_head(tx).event_seq
            for shadow in self._shadows:
                rollup, seq = shadow.rollup, min(locked[shadow.rollup.name].seq, head_seq)
                lines = read_lines(tx, Scan(shadow.seq, seq))
                rows = list(rollup.fold(lines, shadow.grid, shadow.generation))
                rollup.store(tx, rollup.prepare(tx, rows))
                tx.execute(
                    update(checkpoints)
                    .where(checkpoints.c.name == rollup.name)
                    .values(seq=seq, generation=shadow.generation, version=rollup.version)
                    .values(last_success_ms=self._clock(), last_error=None)
                    .values(hours_from_ms=shadow.grid.hours_from_ms)
                )
            change_installation(tx, timezone=self._calendar.name)


def _lock(tx: Transaction, rollups: Sequence[Rollup]) -> dict[str, Any]:
    wanted = select(checkpoints).where(checkpoints.c.name.in_([r.name for r in rollups]))
    return {row.name: row for row in tx.rows(wanted.order_by(checkpoints.c.name).with_for_update())}


def _remove_older_rows(db: Database, rollup: Rollup, generation: int) -> None:
    """Remove each generation below this one that is not the live one, a page at a time."""
    key, stored = list(rollup.table.primary_key.columns), rollup.table.c
    with db.read() as tx:
        live = read_checkpoint(tx, rollup).generation
    stale: list[ColumnElement[bool]] = [
        stored.generation < min(live, generation),
        stored.generation.between(live + 1, generation - 1),
    ]
    for condition in stale:
        in_order = select(*key).where(condition).order_by(*key).limit(1)
        while True:
            with db.read() as tx:
                first, beyond = tx.row(in_order), tx.row(in_order.offset(_ROWS_PER_REMOVAL))
            if first is None:
                break
            page = stored.generation == first.generation
            if beyond and beyond.generation == first.generation:
                page = and_(tuple_(*key) >= tuple(first), tuple_(*key) < tuple(beyond))
            with db.write(background=True) as tx:
                tx.execute(rollup.table.delete().where(page))

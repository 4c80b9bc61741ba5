"""One org's pools as a proxy sees them: the books' figures, and what is not in them yet. Pure."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from meterbook.core.budgets.budget import Pool
from meterbook.core.budgets.policy import WHOLE, OrgReport, OrgSpend, Position, Use
from meterbook.core.budgets.sharing import SILENT_MS_MAX

# A pool is reported for this long after its last use. All other proxies have heard of it by then.
_BUSY_MS = 2 * SILENT_MS_MAX
_MARKS_MAX = 1_000


class Charge(NamedTuple):
    """One of the proxy's own events. It is not certain if the books may have it already."""

    seq: int
    made_ms: int
    pools: Sequence[Pool]
    micros: int
    is_certain: bool = True


class Known(Struct):
    """What the server last said. It is saved, and the charges after it are found in the WAL."""

    position: Position | None = None
    booked: dict[str, int] = field(default_factory=dict)
    marks: dict[str, int] = field(default_factory=dict)
    share: int = 0
    # While other proxies spend too: each pool's limit, and the most that our exposure may reach.
    limits: dict[str, int] = field(default_factory=dict)
    allowances: dict[str, int] = field(default_factory=dict)


class Spending:
    def __init__(self, known: Known) -> None:
        self.known = known
        self._charges: dict[str, deque[Charge]] = {}
        self._own: dict[str, int] = {}
        # Reservations and uncertain charges. They can make a call wait, but never refuse one.
        self._held: dict[str, int] = {}
        self._used: dict[str, tuple[int, Pool]] = {}

    def spent_micros(self, pool: Pool) -> int:
        return self.known.booked.get(pool.id, 0) + self._own.get(pool.id, 0)

    def has_room(self, pool: Pool, now_ms: int) -> bool:
        """Whether one more call may begin, whatever it costs."""
        known, exposure = self.known, self._exposure(pool.id)
        self._used[pool.id] = now_ms, pool
        if exposure >= pool.limit_micros - known.booked.get(pool.id, 0):
            return False
        return known.share == WHOLE or exposure < self._allowance(pool.id, pool.limit_micros)

    def hold(self, pools: Sequence[Pool], micros: int) -> None:
        """A negative amount ends a reservation."""
        _add(self._held, pools, micros)

    def charge(self, stream: str, charge: Charge) -> None:
        if charge.seq > self.known.marks.get(stream, 0):
            self._charges.setdefault(stream, deque()).append(charge)
            self._count(charge, 1)
            for pool in charge.pools:
                self._used[pool.id] = charge.made_ms, pool

    def forget_charges(self) -> None:
        for charges in self._charges.values():
            for charge in charges:
                self._count(charge, -1)
        self._charges.clear()

    def oldest_charge_ms(self, otherwise: int) -> int:
        return min([otherwise, *(each[0].made_ms for each in self._charges.values())])

    def report(self, streams: Iterable[str], waiting: Collection[str], now_ms: int) -> OrgReport:
        known = self.known
        self._used = {
            name: (now_ms, pool) if self._exposure(name) else (at_ms, pool)
            for name, (at_ms, pool) in self._used.items()
            if self._exposure(name) or abs(now_ms - at_ms) < _BUSY_MS
        }
        for name, (_, pool) in self._used.items() if known.share < WHOLE else ():
            self._allowance(name, pool.limit_micros)
        uses = {
            name: Use(
                exposure := self._exposure(name),
                max(0, allowance - exposure),
                known.limits[name] - known.booked.get(name, 0),
                name in self._used,
                name in waiting,
            )
            for name, allowance in known.allowances.items()
        }
        return OrgReport(sorted({*streams, *self._charges}), known.position, known.share, uses)

    def apply(
        self, report: OrgReport, answer: OrgSpend, limit_of: Callable[[str], int | None]
    ) -> None:
        """`limit_of` gives a pool's limit, or None if its budget is gone."""
        known, grant = self.known, answer.grant
        for name in (*grant.watched, *self._used) if grant.share < WHOLE else ():
            if (limit := limit_of(name)) is not None:
                self._allowance(name, limit)
        for name, use in report.uses.items():
            if name in grant.rooms:
                known.allowances[name] = use.exposure + grant.rooms[name]
            elif name not in self._used:
                del known.allowances[name]
        self._take_figures(answer)
        known.share = grant.share
        limits = {name: limit_of(name) for name in known.allowances if grant.share < WHOLE}
        known.limits = {name: limit for name, limit in limits.items() if limit is not None}
        known.allowances = {name: known.allowances[name] for name in known.limits}

    def _take_figures(self, answer: OrgSpend) -> None:
        known = self.known
        # An old stream's events can still be in the WAL. After a restart they must not count again.
        earlier = [mark for mark in known.marks.items() if mark[0] not in answer.marks]
        known.position, known.marks = answer.position, dict(earlier[-_MARKS_MAX:]) | answer.marks
        if answer.is_whole:
            known.booked = {}
        for name, micros in answer.micros.items():
            known.booked[name] = known.booked.get(name, 0) + micros
        for stream, charges in list(self._charges.items()):
            while charges and charges[0].seq <= answer.marks.get(stream, 0):
                self._count(charge := charges.popleft(), -1)
                for pool in charge.pools:
                    if pool.id in known.allowances:
                        known.allowances[pool.id] -= max(0, charge.micros)
            if not charges:
                del self._charges[stream]

    def _allowance(self, name: str, limit_micros: int) -> int:
        known = self.known
        if name not in known.allowances:
            known.limits[name] = limit_micros
            known.allowances[name] = (
                (limit_micros - known.booked.get(name, 0)) * known.share // WHOLE
            )
        return known.allowances[name]

    def _exposure(self, name: str) -> int:
        return self._own.get(name, 0) + self._held.get(name, 0)

    def _count(self, charge: Charge, sign: int) -> None:
        _add(self._own if charge.is_certain else self._held, charge.pools, sign * charge.micros)


def _add(sums: dict[str, int], pools: Sequence[Pool], micros: int) -> None:
    for pool in pools:
        if total := sums.get(pool.id, 0) + micros:
            sums[pool.id] = total
        else:
            sums.pop(pool.id, None)

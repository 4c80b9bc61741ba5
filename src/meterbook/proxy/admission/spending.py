"""One org's pools as a proxy sees them: the books' figures, and what is not in them yet. Pure."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec import Struct, field

from meterbook.core.budgets.budget import Pool
from meterbook.core.budgets.policy import WHOLE, OrgReport, OrgSpend, Position, Use
from meterbook.core.budgets.sharing import SILENT_MS_MAX

# A pool is reported for this long after its last use. All other proxies have heard of it by then.
_BUSY_MS = 2 * SILENT_MS_MAX
_MARKS_MAX = 1_000


class Charge(Struct, eq=False, gc=False):
    """One of the proxy's own events. It is not certain if the books may count it already."""

    seq: int
    made_ms: int
    pools: Sequence[Pool]
    micros: int
    hold_micros: int = 0
    is_certain: bool = True
    is_unbooked: bool = False


class Reservation(Struct, eq=False, gc=False):
    """The worst case of a call under way. A batch `must_fit`; any other call may pass the limit."""

    pools: Sequence[Pool]
    micros: int
    must_fit: bool


class LastAnswer(Struct):
    """What the server last said. It is saved, and the charges after it are found in the WAL."""

    position: Position | None = None
    booked: dict[str, int] = field(default_factory=dict)
    held: dict[str, int] = field(default_factory=dict)
    marks: dict[str, int] = field(default_factory=dict)
    share: int = 0
    # While other proxies spend too: each pool's limit, and the most that our exposure may reach.
    limits: dict[str, int] = field(default_factory=dict)
    allowances: dict[str, int] = field(default_factory=dict)


class Spending:
    def __init__(self, known: LastAnswer) -> None:
        self.known = known
        self._charges: dict[str, deque[Charge]] = {}
        self._reservations: set[Reservation] = set()
        # By pool, what is not in the books: spent, held, and those with all that is reserved or
        # uncertain. Only the first two can refuse a call. The rest can make it wait.
        self._spent: dict[str, int] = {}
        self._held: dict[str, int] = {}
        self._exposure: dict[str, int] = {}
        self._used: dict[str, tuple[int, Pool]] = {}

    def spent_micros(self, pool: Pool) -> int:
        return self.known.booked.get(pool.id, 0) + self._spent.get(pool.id, 0)

    def held_micros(self, pool: Pool) -> int:
        return self.known.held.get(pool.id, 0) + self._held.get(pool.id, 0)

    def left_micros(self, pool: Pool) -> int:
        return pool.limit_micros - self.spent_micros(pool) - self.held_micros(pool)

    def has_room(self, pool: Pool, needed_micros: int, now_ms: int) -> bool:
        reach = self._exposure.get(pool.id, 0) + needed_micros
        self._used[pool.id] = now_ms, pool
        if reach > self._left_in_books(pool.id, pool.limit_micros):
            return False
        return self.known.share == WHOLE or reach <= self._allowance(pool.id, pool.limit_micros)

    def reserve(self, reservation: Reservation) -> None:
        self._reservations.add(reservation)
        _add(self._exposure, reservation.pools, reservation.micros)

    def release(self, reservation: Reservation) -> None:
        self._reservations.remove(reservation)
        _add(self._exposure, reservation.pools, -reservation.micros)

    def charge(self, stream: str, charge: Charge) -> None:
        if charge.seq > self.known.marks.get(stream, 0):
            self._charges.setdefault(stream, deque()).append(charge)
            self._count(charge, 1)
            for pool in charge.pools:
                self._used[pool.id] = charge.made_ms, pool

    def end_hold(self, charge: Charge) -> None:
        """For one that the books do not have yet. Otherwise it is theirs to end."""
        self._count(charge, -1)
        charge.hold_micros = 0
        self._count(charge, 1)

    def forget_charges(self) -> None:
        for charges in self._charges.values():
            for charge in charges:
                self._count(charge, -1)
        self._charges.clear()

    @property
    def has_unbooked(self) -> bool:
        return bool(self._charges)

    def oldest_charge_ms(self, otherwise: int) -> int:
        return min([otherwise, *(each[0].made_ms for each in self._charges.values())])

    def report(self, streams: Iterable[str], needs: Mapping[str, int], now_ms: int) -> OrgReport:
        """`needs` has the room that the first waiting call needs, in each pool that stops one."""
        known = self.known
        self._used = {
            name: (now_ms, pool) if name in self._exposure else (at_ms, pool)
            for name, (at_ms, pool) in self._used.items()
            if name in self._exposure or abs(now_ms - at_ms) < _BUSY_MS
        }
        for name, (_, pool) in self._used.items() if known.share < WHOLE else ():
            self._allowance(name, pool.limit_micros)
        largest: dict[str, int] = {}
        for each in self._reservations if known.allowances else ():
            for pool in () if each.must_fit else each.pools:
                largest[pool.id] = max(largest.get(pool.id, 0), each.micros)
        uses = {
            name: Use(
                max(0, allowance),
                max(0, self._exposure.get(name, 0) - largest.get(name, 0)),
                known.limits[name] - known.booked.get(name, 0),
                needs.get(name, 0),
                name in self._used,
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
        for name in report.uses:
            if name in grant.allowances:
                known.allowances[name] = grant.allowances[name]
            elif name not in self._used:
                del known.allowances[name]
        self._take_figures(answer)
        known.share = grant.share
        limits = {name: limit_of(name) for name in known.allowances if grant.share < WHOLE}
        known.limits = {name: limit for name, limit in limits.items() if limit is not None}
        known.allowances = {name: known.allowances[name] for name in known.limits}

    def give_up_allowances(self) -> None:
        """The server will take this proxy for dead, and give them to the others."""
        if (known := self.known).share < WHOLE:
            known.share, known.allowances, known.limits = 0, {}, {}

    def _take_figures(self, answer: OrgSpend) -> None:
        known = self.known
        # An old stream's events can still be in the WAL. After a restart they must not count again.
        earlier = [mark for mark in known.marks.items() if mark[0] not in answer.marks]
        known.position, known.marks = answer.position, dict(earlier[-_MARKS_MAX:]) | answer.marks
        known.held = answer.held
        if answer.is_whole:
            known.booked = {}
        for name, micros in answer.micros.items():
            known.booked[name] = known.booked.get(name, 0) + micros
        for stream, charges in list(self._charges.items()):
            while charges and charges[0].seq <= answer.marks.get(stream, 0):
                self._count(charge := charges.popleft(), -1)
                for pool in charge.pools:
                    if pool.id in known.allowances:
                        known.allowances[pool.id] -= max(0, charge.micros) + charge.hold_micros
            if not charges:
                del self._charges[stream]

    def _left_in_books(self, name: str, limit_micros: int) -> int:
        return limit_micros - self.known.booked.get(name, 0) - self.known.held.get(name, 0)

    def _allowance(self, name: str, limit_micros: int) -> int:
        known = self.known
        if name not in known.allowances:
            known.limits[name] = limit_micros
            known.allowances[name] = self._left_in_books(name, limit_micros) * known.share // WHOLE
        return known.allowances[name]

    def _count(self, charge: Charge, sign: int) -> None:
        charge.is_unbooked = sign > 0
        _add(self._exposure, charge.pools, sign * (charge.micros + charge.hold_micros))
        if charge.is_certain:
            _add(self._spent, charge.pools, sign * charge.micros)
        if charge.hold_micros:
            _add(self._held, charge.pools, sign * charge.hold_micros)


def _add(sums: dict[str, int], pools: Sequence[Pool], micros: int) -> None:
    for pool in pools:
        if total := sums.get(pool.id, 0) + micros:
            sums[pool.id] = total
        else:
            sums.pop(pool.id, None)

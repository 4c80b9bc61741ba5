"""What has come from each sender, and which of its numbered events have not."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import select

from meterbook.ingest.collector.sequences import Ranges, of_numbers, size, union, up_to, without
from meterbook.storage.schema import senders
from meterbook.storage.transaction import Transaction

RANGES_MAX = 2_000


class SenderId(NamedTuple):
    source_id: str
    org_id: str


class Outage(Struct, frozen=True):
    start: datetime
    end: datetime


class Link(Struct, omit_defaults=True):
    """The connection to a source that we fetch from. `possible_gaps` are its latest outages."""

    transport: Literal["resp", "http", "none"]
    checked_at: datetime
    connected_at: datetime | None = None
    problem: str | None = None
    warning: str | None = None
    unreadable_records: int = 0
    possible_gaps: list[Outage] = []


class Sender(Struct, omit_defaults=True):
    """What we know of one sender's numbers.

    Numbers up to `floor` are no longer waited for. `allocated` is the highest number that the
    sender is known to have used.
    """

    last_seen_ms: int = 0
    has_every_org: bool = False
    seen: Ranges = []
    lost: Ranges = []
    lost_below_floor: int = 0
    floor: int = 0
    allocated: int = 0
    link: Link | None = None

    @property
    def max_seen(self) -> int:
        return self.seen[-1][1] if self.seen else 0

    @property
    def accounted(self) -> Ranges:
        return union(self.seen, self.lost, up_to(self.floor))


class Standing(NamedTuple):
    """The numbers that have not come, and the highest number with no gap below it."""

    missing: Ranges
    contiguous: int


class Senders:
    """The stored state of some sources, in every org that they send to."""

    def __init__(self, tx: Transaction, source_ids: Collection[str], lock: bool = False) -> None:
        wanted = select(senders).where(tx.among([senders.c.source_id], [(s,) for s in source_ids]))
        wanted = wanted.order_by(*senders.primary_key.columns)
        self._by_source: dict[str, dict[str, Sender]] = {}
        for row in tx.rows(wanted.with_for_update() if lock else wanted):
            self._by_source.setdefault(row.source_id, {})[row.org_id] = _decode(row.state_json)

    def __getitem__(self, key: SenderId) -> Sender:
        return self._by_source.setdefault(key.source_id, {}).setdefault(key.org_id, Sender())

    def standing(self, key: SenderId) -> Standing:
        return self.standings([key])[key]

    def standings(self, keys: Collection[SenderId]) -> dict[SenderId, Standing]:
        sources = {key.source_id for key in keys if self[key].has_every_org}
        shared = {source_id: self._shared_count(source_id) for source_id in sources}
        found = {}
        for key in keys:
            sender = self[key]
            accounted = (sender.has_every_org and shared[key.source_id]) or sender.accounted
            found[key] = Standing(
                without(up_to(max(sender.max_seen, sender.allocated)), accounted),
                accounted[0][1] if accounted and accounted[0][0] == 1 else 0,
            )
        return found

    def store(self, tx: Transaction, keys: Collection[SenderId]) -> None:
        for key in keys:
            self._keep_small(key)
        tx.replace(
            senders,
            [
                (*key, self[key].last_seen_ms, msgspec.json.encode(self[key]).decode())
                for key in keys
            ],
        )

    def _shared_count(self, source_id: str) -> Ranges | None:
        """The numbers accounted for in all orgs, if the source has one counter.

        Some of aikey's proxies have one counter for each org, and some have one for all. If no
        number appears in two orgs, we assume one counter for all.
        """
        peers = [each for each in self._by_source[source_id].values() if each.has_every_org]
        seen = [peer.seen for peer in peers]
        is_one_count = size(union(*seen)) == sum(map(size, seen))
        return union(*(peer.accounted for peer in peers)) if is_one_count else None

    def _keep_small(self, key: SenderId) -> None:
        """Limit the ranges that are stored.

        Past the limit, the floor is raised, and any number that is still missing below it counts as
        lost.
        """
        sender = self[key]
        if len(sender.seen) + len(sender.lost) <= RANGES_MAX:
            return
        floor = sorted(sender.seen + sender.lost)[-RANGES_MAX // 2][0] - 1
        gone = union(self.standing(key).missing, sender.lost)
        sender.lost_below_floor += size(gone) - size(without(gone, up_to(floor)))
        sender.floor = max(sender.floor, floor)
        sender.seen, sender.lost = (without(r, up_to(floor)) for r in (sender.seen, sender.lost))


_decode = msgspec.json.Decoder(Sender).decode


def lock_senders(tx: Transaction, keys: Collection[SenderId]) -> Senders:
    tx.insert_new(senders, [(*key, 0, "{}") for key in keys])
    return Senders(tx, {key.source_id for key in keys}, lock=True)


def note_arrivals(
    tx: Transaction,
    numbers: Mapping[SenderId, Sequence[int]],
    allocated: int,
    has_every_org: bool,
    now_ms: int,
) -> dict[str, int]:
    """Record the numbers that came. Return each source's highest number with no gap below it."""
    found = lock_senders(tx, numbers)
    numbered = [key for key, each in numbers.items() if each]
    for key, each in numbers.items():
        sender, arrived = found[key], of_numbers(each)
        sender.last_seen_ms, sender.has_every_org = now_ms, has_every_org
        sender.seen, sender.lost = union(sender.seen, arrived), without(sender.lost, arrived)
        if numbered == [key]:
            sender.allocated = max(sender.allocated, allocated)
    found.store(tx, numbers)
    contiguous: dict[str, int] = {}
    for key, (_, reached) in found.standings(numbered).items():
        contiguous[key.source_id] = min(reached, contiguous.get(key.source_id, reached))
    return contiguous

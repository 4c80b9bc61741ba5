"""The one index of events' ids, which makes a resend a duplicate for ever.

It holds a digest of the org and the id, and no text. The digest has 128 bits, so a hit needs no
confirming. The real id could not always be had for that: it may be only in the archive.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Select, select

from meterbook.core.digests import digest128
from meterbook.storage.schema import event_keys
from meterbook.storage.transaction import Row, Transaction

# An org, and an event's id.
EventName = tuple[str, str]

_SELECT = select(event_keys)


class Key(NamedTuple):
    """One stored revision of an event."""

    digest_high: int
    digest_low: int
    revision: int
    ods_id: int
    fingerprint: int
    ignores_extras: bool


def add_keys(tx: Transaction, keys: Sequence[tuple[EventName, int, int, int]]) -> int:
    """Each has a revision, an `ods_id` and a fingerprint. Return how many were new."""
    rows: list[Row] = [(*digest128(name), *rest, False) for name, *rest in keys]
    return tx.insert_new(event_keys, sorted(rows))


def keys_of(tx: Transaction, names: Collection[EventName]) -> dict[EventName, list[Key]]:
    """Of those that are stored, by revision."""
    by_digest = {digest128(name): name for name in names}
    wanted = tx.one_of(event_keys.c.digest_high, sorted(high for high, _ in by_digest))
    found: dict[EventName, list[Key]] = {}
    for key in sorted(map(Key._make, tx.rows(_SELECT.where(wanted)))) if names else ():
        if name := by_digest.get(key[:2]):
            found.setdefault(name, []).append(key)
    return found


def ids_under(tx: Transaction, names: Collection[EventName]) -> Select[int]:
    """The `ods_id` of each of their revisions. Only half of each digest is compared."""
    highs = sorted([digest128(name)[0] for name in names])
    return select(event_keys.c.ods_id).where(tx.one_of(event_keys.c.digest_high, highs))


def free_keys(tx: Transaction, keys: Collection[Key]) -> None:
    tx.delete(event_keys, [key[:3] for key in keys])

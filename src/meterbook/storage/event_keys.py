"""The one index of events' ids, which makes a resend a duplicate for ever.

It holds a digest of the org and the id, and no text. The digest has 128 bits, so a hit needs no
confirming. The real id could not always be had for that: it may be only in the archive.
"""

import re
import struct
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Select, select

from meterbook.core.digests import digest128
from meterbook.storage.hints import IS_REVISION
from meterbook.storage.schema import event_keys
from meterbook.storage.transaction import Row, Transaction

# An org, and an event's id.
EventName = tuple[str, str]

# In place of a fingerprint: the raw event has been erased, so no copy of it is a conflict.
ERASED = 2**40

_SELECT = select(event_keys)
_HIDDEN = re.compile("erased:[0-9a-f]{32}")
_HALVES = struct.Struct(">qq")


class Key(NamedTuple):
    """One stored revision of an event."""

    digest_high: int
    digest_low: int
    revision: int
    ods_id: int
    fingerprint: int
    ignores_extras: bool


def digest_of_name(name: EventName) -> tuple[int, int]:
    org_id, event_id = name
    if not (event_id.startswith("erased:") and _HIDDEN.fullmatch(event_id)):
        return digest128(name)
    return _masked(org_id, _HALVES.unpack(bytes.fromhex(event_id[-32:])))


def hidden_id(org_id: str, event_id: str) -> str:
    """For an id that names an erased person. It has the same key, so the old one still finds it."""
    return f"erased:{_HALVES.pack(*_masked(org_id, digest_of_name((org_id, event_id)))).hex()}"


def _masked(org_id: str, halves: tuple[int, ...]) -> tuple[int, int]:
    """By the org, so that no id can be made up to take another org's key."""
    high, low = digest128(org_id)
    return halves[0] ^ high, halves[1] ^ low


def add_keys(tx: Transaction, keys: Sequence[tuple[EventName, int, int, int]]) -> int:
    """Each has a revision, an `ods_id` and a fingerprint. Return how many were new."""
    rows: list[Row] = [(*digest_of_name(name), *rest, False) for name, *rest in keys]
    return tx.insert_new(event_keys, sorted(rows))


def keys_of(tx: Transaction, names: Collection[EventName]) -> dict[EventName, list[Key]]:
    """Of those that are stored, by revision."""
    by_digest: dict[Row, list[EventName]] = {}
    for name in set(names):
        by_digest.setdefault(digest_of_name(name), []).append(name)
    wanted = tx.one_of(event_keys.c.digest_high, sorted(high for high, _ in by_digest))
    found: dict[EventName, list[Key]] = {}
    for key in sorted(map(Key._make, tx.rows(_SELECT.where(wanted)))) if names else ():
        for name in by_digest.get(key[:2], ()):
            found.setdefault(name, []).append(key)
    return found


def with_revisions(tx: Transaction, names: Iterable[EventName]) -> set[EventName]:
    """Those that have a key above revision 0. Few do, so their index is small, or empty."""
    revised = select(event_keys.c.digest_high).where(IS_REVISION)
    if tx.row(revised.order_by(event_keys.c.digest_high).limit(1)) is None:
        return set()
    by_high: dict[int, list[EventName]] = {}
    for name in names:
        by_high.setdefault(digest_of_name(name)[0], []).append(name)
    found = tx.values(revised.where(tx.one_of(event_keys.c.digest_high, sorted(by_high))))
    return {name for high in found for name in by_high[high]}


def ids_under(tx: Transaction, names: Collection[EventName]) -> Select[int]:
    """The `ods_id` of each of their revisions. Only half of each digest is compared."""
    highs = sorted([digest_of_name(name)[0] for name in names])
    return select(event_keys.c.ods_id).where(tx.one_of(event_keys.c.digest_high, highs))


def mark_erased(tx: Transaction, keys: Collection[Key]) -> None:
    tx.replace(event_keys, [key._replace(fingerprint=ERASED) for key in keys])


def erased_ids(tx: Transaction) -> Sequence[int]:
    """The `ods_id` of each erased event. It reads every key."""
    return tx.values(select(event_keys.c.ods_id).where(event_keys.c.fingerprint == ERASED))


def free_keys(tx: Transaction, keys: Collection[Key]) -> None:
    tx.delete(event_keys, [key[:3] for key in keys])


def has_keys(tx: Transaction) -> bool:
    return tx.row(_SELECT.limit(1)) is not None


def keep_collectors_out(tx: Transaction) -> None:
    """No event is stored until this transaction ends."""
    tx.keep_writers_out([event_keys])

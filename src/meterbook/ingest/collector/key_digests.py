"""Remembers the digest of the token behind each key of a proxy's file, for signing in by key.

A key that is passed through needs none of this, because its id is its digest.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import select

from meterbook.core.events.event import UsageEvent
from meterbook.storage.schema import key_digests
from meterbook.storage.transaction import Transaction

_DIGEST = re.compile("[0-9a-f]{64}")


class KeyDigest(NamedTuple):
    org_id: str
    key: str
    digest: str
    since_ms: int
    # Whether a token that may read the org said so. An ingest token could name any key.
    is_trusted: bool


def key_digest_of(event: UsageEvent, at_ms: int, is_trusted: bool) -> KeyDigest | None:
    key, digest = event.virtual_key_id, event.virtual_key_hash
    if not (key and digest and key != digest and (event.source_id or "").startswith("proxy@")):
        return None
    return KeyDigest(event.org_id, key, digest, at_ms, is_trusted)


def note_key_digests(tx: Transaction, seen: Iterable[KeyDigest]) -> None:
    """The latest digest of a key stands. Nothing is written unless it has changed."""
    latest = {each[:2]: each for each in sorted(seen, key=lambda each: each.since_ms)}
    if not latest:
        return
    wanted = tx.among(list(key_digests.primary_key.columns), latest)
    for old in map(KeyDigest._make, tx.rows(select(key_digests).where(wanted))):
        new = latest[old[:2]]
        is_same = new.digest == old.digest and new.is_trusted <= old.is_trusted
        if is_same or new.since_ms < old.since_ms:
            del latest[old[:2]]
    tx.replace(key_digests, [each for each in latest.values() if _DIGEST.fullmatch(each.digest)])


def keys_with_digest(tx: Transaction, digest: str) -> list[KeyDigest]:
    found = select(key_digests).where(key_digests.c.digest == digest)
    return sorted(map(KeyDigest._make, tx.rows(found)))

"""Which accounts have been erased. Only a digest of each id is kept."""

from collections.abc import Collection

from sqlalchemy import delete, select

from meterbook.core.digests import erased_digest
from meterbook.storage.schema import erasures
from meterbook.storage.transaction import Transaction

_erasure = erasures.c


def anonymous_ids(tx: Transaction, org_id: str, account_ids: Collection[str]) -> dict[str, str]:
    """What each of those that have been erased is now called."""
    by_digest = {erased_digest(org_id, "account", each): each for each in account_ids}
    found = select(_erasure.digest, _erasure.anonymous_id).where(
        tx.one_of(_erasure.digest, by_digest)
    )
    return {by_digest[digest]: anonymous_id for digest, anonymous_id in tx.rows(found)}


def erased_in(tx: Transaction, org_id: str) -> frozenset[str]:
    return frozenset(tx.values(select(_erasure.digest).where(_erasure.org_id == org_id)))


def has_erasures(tx: Transaction) -> bool:
    """No erasure begins until this transaction ends."""
    first = select(_erasure.digest).limit(1).with_for_update(read=True, key_share=True)
    return tx.row(first) is not None


def allow_again(tx: Transaction, org_id: str, anonymous_id: str) -> None:
    """The id, and those of its keys, may be used by a new account."""
    own = (_erasure.org_id == org_id, _erasure.anonymous_id == anonymous_id)
    tx.execute(delete(erasures).where(*own))

"""Which accounts have been erased. Only a digest of each id is kept."""

import re
from collections.abc import Collection

from sqlalchemy import delete, select

from meterbook.core.digests import erased_digest
from meterbook.core.errors import Conflict
from meterbook.storage.schema import erasures
from meterbook.storage.transaction import Transaction

# Whatever stands in place of an erased value begins like this.
ANONYMOUS = re.compile("erased-[0-9a-f]{12}")

_erasure = erasures.c


def anonymous_ids(
    tx: Transaction, org_id: str, ids: Collection[str], kind: str = "account"
) -> dict[str, str]:
    """What each of those that have been erased is now called. For a key, what its owner is."""
    by_digest = {erased_digest(org_id, kind, each): each for each in ids}
    found = select(_erasure.digest, _erasure.anonymous_id).where(
        tx.one_of(_erasure.digest, by_digest)
    )
    return {by_digest[digest]: anonymous_id for digest, anonymous_id in tx.rows(found)}


def anonymous_key(anonymous_id: str, key: str) -> str:
    """What an erased key is now called. A call that comes late can work it out."""
    return f"erased-{erased_digest(anonymous_id, 'key', key)[:12]}"


def anonymous_among(tx: Transaction, org_id: str, ids: Collection[str]) -> set[str]:
    """Those that are the anonymous id of someone who has been erased."""
    named = (_erasure.org_id == org_id, tx.one_of(_erasure.anonymous_id, ids))
    return set(tx.values(select(_erasure.anonymous_id).where(*named)))


def anonymous_either_way(tx: Transaction, org_id: str, ids: Collection[str]) -> dict[str, str]:
    """As `anonymous_ids`, but an id that is anonymous already gives itself."""
    return anonymous_ids(tx, org_id, ids) | {id_: id_ for id_ in anonymous_among(tx, org_id, ids)}


def refuse_erased(tx: Transaction, org_id: str, account_ids: Collection[str]) -> None:
    """Or a file or a script that still names them would bring them back."""
    if erased := anonymous_ids(tx, org_id, account_ids):
        raise Conflict(
            f"account_id: {min(erased)!r} was erased; to use the id anew, an admin must restore it"
        )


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

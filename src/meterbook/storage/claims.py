"""On PostgreSQL, the record of who is projecting which page, and the locks that go with it.

A claim lives for as long as its transaction holds the advisory lock that its token names. So it
ends with a kill, with no timeout.
"""

import secrets
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from sqlalchemy import delete, func, select, update

from meterbook.storage.schema import page_claims
from meterbook.storage.transaction import Transaction

# Projectors share this one. Whatever else appends to the log takes it alone.
PROJECTORS_LOCK = 27302
_CLAIMING_LOCK = 27303
_claims = page_claims.c


def join_projectors(tx: Transaction) -> int:
    """Return the token for a claim. With an id, a frozen transaction can be found and ended."""
    token = 2**32 + secrets.randbits(62)
    tx.row(
        select(
            func.txid_current(),
            func.pg_advisory_xact_lock_shared(PROJECTORS_LOCK),
            func.pg_advisory_xact_lock(token),
        )
    )
    return token


def live_claims(tx: Transaction) -> Sequence[Any]:
    """In order. No other claim is made until this transaction ends."""
    tx.row(select(func.pg_advisory_xact_lock(_CLAIMING_LOCK)))
    has_ended = func.pg_try_advisory_xact_lock_shared(_claims.token).label("has_ended")
    found = tx.rows(
        select(
            _claims.claim_no, _claims.token, _claims.needs_no, _claims.ods_ids, has_ended
        ).order_by(_claims.claim_no)
    )
    live = [claim for claim in found if not claim.has_ended]
    needed_no = min((claim.needs_no for claim in live), default=2**62)
    if unneeded := [claim.claim_no for claim in found if claim.claim_no < needed_no]:
        tx.execute(delete(page_claims).where(tx.one_of(_claims.claim_no, unneeded)))
    return live


def add_claim(
    tx: Transaction, token: int, ods_ids: Collection[int], earlier_nos: Sequence[int]
) -> int:
    (number,) = tx.next_ids(page_claims, 1)
    tx.insert_once(
        page_claims,
        claim_no=number,
        token=token,
        needs_no=min([number, *earlier_nos]),
        ods_ids=as_text(ods_ids),
    )
    return number


def publish(tx: Transaction, claim_no: int, **values: object) -> None:
    tx.execute(update(page_claims).where(_claims.claim_no == claim_no).values(values))


def published(tx: Transaction, claim_no: int, *names: str) -> Any:
    return tx.row(
        select(_claims.is_done, *(_claims[name] for name in names)).where(
            _claims.claim_no == claim_no
        )
    )


def has_ended(tx: Transaction, token: int, wait: bool = False) -> bool:
    take = func.pg_advisory_xact_lock_shared if wait else func.pg_try_advisory_xact_lock_shared
    return tx.value(select(take(token))) is not False


def as_text(numbers: Collection[int]) -> str:
    return msgspec.json.encode(list(numbers)).decode()


def numbers_in(text: str) -> list[int]:
    return msgspec.json.decode(text, type=list[int])

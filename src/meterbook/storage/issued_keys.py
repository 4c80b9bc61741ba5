"""Finds the keys that the server has issued."""

from typing import Any

from sqlalchemy import ColumnElement, select

from meterbook.storage.schema import issued_keys
from meterbook.storage.transaction import Transaction


def is_in_force(now_ms: int) -> ColumnElement[bool]:
    stored = issued_keys.c
    return (stored.revoked_ms == 0) & ((stored.expires_ms == 0) | (stored.expires_ms > now_ms))


def issued_key_with(tx: Transaction, digest: str, now_ms: int) -> Any:
    """The row of the key in force that has this token, or None."""
    return tx.row(
        select(issued_keys).where(issued_keys.c.token_sha256 == digest, is_in_force(now_ms))
    )


def is_issued(tx: Transaction, org_id: str, key_id: str) -> bool:
    own = (issued_keys.c.key_id == key_id, issued_keys.c.org_id == org_id)
    return tx.row(select(issued_keys.c.key_id).where(*own)) is not None

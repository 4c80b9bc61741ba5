"""Finds the keys that the server has issued, and reads what they may do."""

from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from sqlalchemy import select

from meterbook.core.budgets.keys import KeyTerms, Limits, within
from meterbook.storage.schema import issued_keys
from meterbook.storage.transaction import Transaction

_keys = issued_keys.c
_decode_terms = msgspec.json.Decoder(KeyTerms).decode


def is_live(row: Any, now_ms: int) -> bool:
    return not row.revoked_ms and not 0 < row.expires_ms <= now_ms


def issued_key_with(tx: Transaction, digest: str, now_ms: int) -> Any:
    """The row of the key in force that has this token, or None."""
    is_old = (_keys.old_token_sha256 == digest) & (_keys.old_token_ends_ms > now_ms)
    row = tx.row(select(issued_keys).where((_keys.token_sha256 == digest) | is_old))
    if row is None or row.revoked_ms:
        return None
    return None if limits_of(tx, [row])[row.key_id].has_expired(now_ms) else row


def is_issued(tx: Transaction, org_id: str, key_id: str) -> bool:
    return bool(keys_with_ids(tx, org_id, [key_id]))


def keys_with_ids(tx: Transaction, org_id: str, key_ids: Collection[str]) -> Sequence[Any]:
    wanted = select(issued_keys).where(_keys.org_id == org_id, tx.one_of(_keys.key_id, key_ids))
    return tx.rows(wanted.order_by(_keys.created_ms, _keys.key_id))


def keys_sharing(tx: Transaction, *given_ids: str) -> Sequence[Any]:
    """The keys that share the cap and the terms of these, oldest first."""
    wanted = select(issued_keys).where(tx.one_of(_keys.given_id, given_ids))
    return tx.rows(wanted.order_by(_keys.created_ms, _keys.key_id))


def limits_of(tx: Transaction, rows: Sequence[Any]) -> dict[str, Limits]:
    """What is in effect for each key: its own limits, within those of the key that it shares."""
    given_ids = {row.given_id for row in rows} - {""}
    wanted = select(issued_keys).where(tx.one_of(_keys.key_id, given_ids))
    given = {row.key_id: own_limits(row) for row in tx.rows(wanted)} if given_ids else {}
    return {
        row.key_id: within(own_limits(row), given[row.given_id])
        if row.given_id
        else own_limits(row)
        for row in rows
    }


def own_limits(row: Any) -> Limits:
    """A key whose terms cannot be read counts as expired, until it is edited."""
    try:
        return Limits(_decode_terms(row.terms_json or "{}"), row.expires_ms or None)
    except msgspec.DecodeError:
        return Limits(KeyTerms(), row.created_ms)


def terms_as_json(terms: KeyTerms) -> str:
    given = {name: value for name in KeyTerms.__struct_fields__ if (value := getattr(terms, name))}
    return msgspec.json.encode(given).decode() if given else ""

"""Whose key it is. Lists, caps, access, offboarding, alerts and the proxies' policy ask here."""

from collections.abc import Collection, Iterator

from sqlalchemy import select

from meterbook.core.dimensions import ORG_ACCOUNT
from meterbook.core.ownership import owning
from meterbook.storage.controls import load_controls
from meterbook.storage.labels import values_used
from meterbook.storage.schema import control_events, key_digests
from meterbook.storage.searching import uses_of_key
from meterbook.storage.transaction import Transaction

_controls = control_events.c


def owners_of(tx: Transaction, org_id: str, keys: Collection[str], at_ms: int) -> dict[str, str]:
    """The owner of each key that has one.

    Issuing and assigning write control events, and the one in force decides. A key that has none,
    such as one from a proxy's file, belongs to the account that its calls name.
    """
    controls = load_controls(tx, [(org_id, key) for key in keys])
    owners = {
        key: control.claim.account_id
        for (_, key), of_key in controls.items()
        if (control := owning(of_key, at_ms))
    }
    if others := set(keys) - owners.keys() - {""}:
        owners.update(_named_by_calls(tx, org_id, others))
    return owners


def owner_of(tx: Transaction, org_id: str, key: str, at_ms: int) -> str | None:
    return owners_of(tx, org_id, [key], at_ms).get(key)


def keys_of(tx: Transaction, org_id: str, accounts: Collection[str], at_ms: int) -> set[str]:
    """The keys that these accounts own, revoked ones included."""
    given = select(_controls.virtual_key_id).where(
        _controls.org_id == org_id, tx.one_of(_controls.account_id, accounts)
    )
    used = (key for (key,) in values_used(tx, org_id, "key", account=accounts))
    owners, wanted = owners_of(tx, org_id, {*tx.values(given), *used}, at_ms), set(accounts)
    return {key for key, owner in owners.items() if owner in wanted}


def _named_by_calls(tx: Transaction, org_id: str, keys: set[str]) -> Iterator[tuple[str, str]]:
    """A key that serves several accounts is nobody's, unless a proxy's file has handed it on."""
    accounts: dict[str, list[str]] = {}
    for key, account in values_used(tx, org_id, "key", "account", key=keys):
        if account != ORG_ACCOUNT:
            accounts.setdefault(key, []).append(account)
    yield from ((key, named[0]) for key, named in accounts.items() if len(named) == 1)
    if shared := [key for key, named in accounts.items() if len(named) > 1]:
        in_files = select(key_digests.c.key).where(key_digests.c.org_id == org_id)
        for key in tx.values(in_files.where(tx.one_of(key_digests.c.key, shared))):
            if owner := _sole_latest_user(tx, org_id, key):
                yield key, owner


def _sole_latest_user(tx: Transaction, org_id: str, key: str) -> str | None:
    """The account whose first call came after every other account's last."""
    if not (found := [use for use in uses_of_key(tx, org_id, key) if use[2] != ORG_ACCOUNT]):
        return None
    latest = max((last_ms, first_ms, account) for first_ms, last_ms, account in found)[2]
    began_ms = min(first_ms for first_ms, _, account in found if account == latest)
    is_alone = all(last_ms < began_ms for _, last_ms, account in found if account != latest)
    return latest if is_alone else None

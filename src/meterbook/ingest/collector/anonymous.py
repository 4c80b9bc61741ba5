"""Takes an erased person out of their events, so that one which comes late brings nothing back."""

import re
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from meterbook.core.events.event import UsageEvent, times_of
from meterbook.core.ownership import ASSIGNED, owning
from meterbook.storage.controls import load_controls
from meterbook.storage.erasures import (
    anonymous_either_way,
    anonymous_ids,
    anonymous_key,
    has_erasures,
)
from meterbook.storage.event_keys import ERASED, hidden_id, keys_of, with_revisions
from meterbook.storage.transaction import Transaction

# No amount depends on any of these.
_PERSONAL = """seat_id project app_slug session_id tags error_message quota_headers source_id
    source_seq virtual_key_hash real_key_hash"""
_MAY_NAME = ("request_id", "response_id", "virtual_key_id", "credential_id", "client", "error_code")


def anonymous_copy(event: UsageEvent, anonymous_id: str | None, key: str | None) -> str:
    """It has no field that the books do not know."""
    own = re.escape((event.account_id or "").partition("@")[0]) or "(?!)"
    # As a whole word, since a response's id can have the letters by chance, and joins witnesses.
    names_them = re.compile(f"(?<![a-z0-9]){own}(?![a-z0-9])", re.IGNORECASE).search
    named = [name for name in _MAY_NAME if names_them(str(getattr(event, name) or ""))]
    copy = replace(event, **dict.fromkeys([*_PERSONAL.split(), *named]), account_id=anonymous_id)
    copy.virtual_key_id = key or copy.virtual_key_id
    if names_them(event.event_id):
        copy.event_id = hidden_id(event.org_id, event.event_id)
    fields = {name: getattr(copy, name) for name in UsageEvent.__struct_fields__}
    return msgspec.json.encode(
        {n: value for n, value in fields.items() if value is not None}
    ).decode()


def anonymous_copies(tx: Transaction, events: Sequence[UsageEvent]) -> dict[int, str]:
    """By place: for each event of an erased account, and each revision of an erased call."""
    if not has_erasures(tx):
        return {}
    names = [(event.org_id, event.event_id) for event in events]
    revised = {name for name, event in zip(names, events, strict=True) if event.revision}
    keys = keys_of(tx, revised | with_revisions(tx, names))
    erased = {name for name, own in keys.items() if any(key.fingerprint == ERASED for key in own)}
    copies = {}
    for org_id in {event.org_id for event in events}:
        own = {place: event for place, event in enumerate(events) if event.org_id == org_id}
        found = _of_erased(tx, org_id, own)
        for place, event in own.items():
            if place in found or names[place] in erased:
                copies[place] = anonymous_copy(event, *found.get(place, (None, None)))
    return copies


def _of_erased(
    tx: Transaction, org_id: str, events: Mapping[int, UsageEvent]
) -> dict[int, tuple[str | None, str | None]]:
    """The account and the key for each event that names an erased one, or is billed to one."""
    named = {e.virtual_key_id for e in events.values() if e.virtual_key_id}
    keys = {k: anonymous_key(a, k) for k, a in anonymous_ids(tx, org_id, named, "key").items()}
    controls = load_controls(tx, [(org_id, key) for key in (*named, *keys.values())])
    owners = {control.claim.account_id for own in controls.values() for control in own}
    ids = anonymous_either_way(tx, org_id, owners | {e.account_id or "" for e in events.values()})
    found: dict[int, tuple[str | None, str | None]] = {}
    for place, event in events.items():
        account, key = event.account_id or "", event.virtual_key_id or ""
        # Once somebody else has a key of that name, their calls are none of the erased one's.
        new_key = keys.get(key) if account in ("", key) or account in ids else None
        of_key = controls.get((org_id, new_key or "")) or controls.get((org_id, key))
        owner = owning(of_key, times_of(event)[0]) if of_key else None
        if owner and account not in ids and (not account or owner.change_type == ASSIGNED):
            account = owner.claim.account_id
        if account in ids or new_key:
            found[place] = ids.get(account), new_key
    return found

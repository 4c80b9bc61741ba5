"""Takes an erased person out of their events, so that one which comes late brings nothing back."""

import re
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from meterbook.core.events.event import UsageEvent
from meterbook.storage.erasures import anonymous_ids, has_erasures
from meterbook.storage.event_keys import ERASED, hidden_id, keys_of, with_revisions
from meterbook.storage.transaction import Transaction

# No amount depends on any of these.
_PERSONAL = """seat_id project app_slug session_id tags error_message quota_headers source_id
    source_seq virtual_key_hash real_key_hash"""
_MAY_NAME = ("request_id", "response_id", "virtual_key_id", "credential_id", "client", "error_code")


def anonymous_copy(event: UsageEvent, anonymous_id: str | None) -> str:
    """It has no field that the books do not know."""
    own = re.escape((event.account_id or "").partition("@")[0]) or "(?!)"
    # As a whole word, since a response's id can have the letters by chance, and joins witnesses.
    names_them = re.compile(f"(?<![a-z0-9]){own}(?![a-z0-9])", re.IGNORECASE).search
    named = [name for name in _MAY_NAME if names_them(str(getattr(event, name) or ""))]
    copy = replace(event, **dict.fromkeys([*_PERSONAL.split(), *named]), account_id=anonymous_id)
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
    accounts = {
        org_id: anonymous_ids(
            tx, org_id, {e.account_id or "" for e in events if e.org_id == org_id}
        )
        for org_id in {event.org_id for event in events}
    }
    return {
        place: anonymous_copy(event, anonymous_id)
        for place, event in enumerate(events)
        if (anonymous_id := accounts[event.org_id].get(event.account_id or ""))
        or names[place] in erased
    }

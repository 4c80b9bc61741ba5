"""Finds a key that the books have seen, by whatever a person has of it."""

from msgspec.structs import replace

from meterbook.books.admin.assigning import Assigned, Assignment, assign
from meterbook.books.owners.directory import names_for
from meterbook.core.digests import secret_digest
from meterbook.core.errors import Conflict, NotFound
from meterbook.core.scope import SERVICE, Scope
from meterbook.core.text import check_name
from meterbook.core.times import LAST_MS, Clock
from meterbook.ingest.collector.key_digests import keys_with_digest
from meterbook.ingest.collector.raw import events_of
from meterbook.ingest.sources.fields import is_key_id
from meterbook.reports.rollups.kinds import IDENTITY
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import RangeSelection, make_query
from meterbook.storage import lookup
from meterbook.storage.database import Database
from meterbook.storage.issued_keys import is_issued, issued_key_with
from meterbook.storage.orgs import all_org_ids
from meterbook.storage.searching import ids_matching
from meterbook.storage.transaction import Transaction

_PREFIX_LENGTH_MIN = 8


def assign_key(db: Database, scope: Scope, request: Assignment, clock: Clock) -> Assigned:
    with db.read() as tx:
        key = _find_key(tx, scope.administered(request.org_id), request.key)
    return assign(db, scope, replace(request, key=key), clock)


def holder_of(db: Database, clear_key: str, now_ms: int) -> Scope | None:
    """What the holder of a key may see: that key's spend, whoever it was billed to."""
    digest = secret_digest(clear_key)
    with db.read() as tx:
        if issued := issued_key_with(tx, digest, now_ms):
            return Scope("user", issued.org_id, "", issued.key_id)
        for org_id in all_org_ids(tx):
            if _used(tx, org_id, digest):
                return Scope("user", org_id, "", digest)
        for known in keys_with_digest(tx, digest):
            if is_issued(tx, known.org_id, known.key):
                continue  # it has been revoked or rotated
            if known.is_trusted or _first_digest(tx, known.org_id, known.key) == digest:
                return Scope("user", known.org_id, "", known.key)
    return None


def _first_digest(tx: Transaction, org_id: str, key: str) -> str | None:
    """An ingest token may read nothing. So it cannot take over a key that was used before."""
    first = lookup.by_id(tx, ids_matching(tx, org_id, {"key": [key]}, 0, 0, 1))
    return next((event.virtual_key_hash for event in events_of(tx, first).values()), None)


def _find_key(tx: Transaction, org_id: str, given: str) -> str:
    """Find a key by its id, its token, its name or the start of its id.

    No error quotes what was given, because that may be a secret.
    """
    if is_issued(tx, org_id, check_name("key", given)):
        return given
    known = _used(tx, org_id)
    for exact in (given, secret_digest(given.strip())):
        if exact in known:
            return exact
    names = names_for(tx, org_id, ["key"], [(key,) for key in known]).get("key", {})
    start = given.removesuffix("...").removesuffix("…")
    found = [key for key, name in names.items() if name == given] or [
        key for key in known if len(start) >= _PREFIX_LENGTH_MIN and key.startswith(start)
    ]
    if len(found) > 1:
        raise Conflict("key: more than one key fits; give its whole id")
    if not (found or is_key_id(given)):
        raise NotFound("key: no call has used it; for one not used yet, give its SHA-256")
    return found[0] if found else given


def _used(tx: Transaction, org_id: str, only: str | None = None) -> set[str]:
    selection = RangeSelection(org_id=org_id, filters={"key": [only]} if only else {})
    query = replace(make_query(tx, SERVICE, selection, LAST_MS // 2), start_ms=0, end_ms=LAST_MS)
    return {key[1] for key in aggregate(tx, query, IDENTITY, None, ["key"]).sums} - {""}

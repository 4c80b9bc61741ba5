"""Names CLIProxyAPI's upstreams, whose ids are only digits, after their sign-ins."""

from collections.abc import Mapping

from meterbook.books.owners.directory import Change, Changes, change_directory, names_of_kind
from meterbook.core.scope import SERVICE
from meterbook.core.times import now_ms
from meterbook.storage.database import Database


def name_upstreams(db: Database, org_id: str, names: Mapping[str, str]) -> None:
    """A name that is already set is kept."""
    with db.read() as tx:
        known = names_of_kind(tx, org_id, "upstream")
    if new := [Change("upstream", id_, name) for id_, name in names.items() if id_ not in known]:
        change_directory(db, SERVICE, Changes(new, org_id), now_ms)

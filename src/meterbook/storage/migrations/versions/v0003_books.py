"""Everything that the third version of the format adds to the second."""

from alembic import op

from meterbook.storage.migrations.versions.v0002_books import _of, _table
from meterbook.storage.types import FLAG, INT, TEXT

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    _table("holds", "fact_id", _of(INT, "fact_id micros released_ms"))
    _table(
        "provider_objects",
        "org_id name",
        _of(TEXT, "org_id name object_json"),
        _of(FLAG, "is_unfinished"),
        _of(INT, "forget_ms"),
    )
    op.create_index("objects_by_age", "provider_objects", ["is_unfinished", "forget_ms"])
    # What the proxies claim is written in another form. Each reports its claims again at once.
    op.execute("DELETE FROM proxy_holdings")

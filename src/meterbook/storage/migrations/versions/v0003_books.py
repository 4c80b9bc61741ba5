"""Everything that the third version of the format adds to the second."""

import json

from alembic import op
from sqlalchemy import text

from meterbook.storage.migrations.versions.v0002_books import _add_columns, _of, _table
from meterbook.storage.types import FLAG, INT, TEXT

revision = "0003"
down_revision = "0002"


_MICROS_MAX = 10**15


def upgrade() -> None:
    _add_people()
    _find_makers_of_tokens()
    _bring_limits_into_range()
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


def _add_people() -> None:
    _add_columns("tokens", TEXT, "account_org made_by_org made_by")
    op.execute("UPDATE tokens SET account_org = org_id WHERE account_id <> ''")
    _add_columns("issued_keys", TEXT, "old_token_sha256")
    _add_columns("issued_keys", INT, "old_token_ends_ms is_self_made")
    _add_columns("issued_keys", TEXT, "given_id")
    op.create_index("issued_keys_by_overlap", "issued_keys", ["old_token_ends_ms"])
    op.create_index("issued_keys_by_given", "issued_keys", ["given_id"])
    op.create_index("control_events_by_start", "managed_key_control_events", ["effective_from"])
    op.create_index("control_events_by_end", "managed_key_control_events", ["effective_to"])


def _find_makers_of_tokens() -> None:
    """The audit trail names a token's maker: another token, or an account from single sign-on."""
    run = op.get_bind().execute
    made = "SELECT org_id, actor, subject FROM audit_trail WHERE action = 'token.create'"
    orgs_of = text("SELECT org_id FROM directory WHERE kind = 'account' AND id = :id")
    note = text("UPDATE tokens SET made_by_org = :org, made_by = :person WHERE token_id = :id")
    makers: dict[str, dict[str, str]] = {}
    for org_id, actor, token_id in run(text(f"{made} ORDER BY audit_no")).all():
        if by_token := makers.get(actor.partition(" ")[0]):
            makers[token_id] = by_token
        elif orgs := run(orgs_of, {"id": actor}).scalars().all():
            makers[token_id] = {"org": org_id if org_id in orgs else min(orgs), "person": actor}
    for token_id, maker in makers.items():
        run(note, {"id": token_id, **maker})


def _bring_limits_into_range() -> None:
    """`keys create --cap` stored any number, and a budget out of range could not be read back."""
    run = op.get_bind().execute
    mend = text("UPDATE budgets SET budget_json = :json WHERE org_id = :org AND budget_id = :id")
    for org_id, budget_id, as_json in run(text("SELECT * FROM budgets")).all():
        try:
            budget = json.loads(as_json)
            limit = min(max(budget["limit_micros"], 0), _MICROS_MAX)
        except (ValueError, TypeError, KeyError):
            continue
        if limit != budget["limit_micros"]:
            mended = json.dumps(budget | {"limit_micros": limit})
            run(mend, {"json": mended, "org": org_id, "id": budget_id})

"""Everything that the third version of the format adds to the second."""

import json
import time
from typing import Any

from alembic import context, op
from sqlalchemy import text

from meterbook.storage.migrations.book_rows_0003 import add_book_rows
from meterbook.storage.migrations.markups_0003 import add_markups
from meterbook.storage.migrations.raw_events_0003 import convert_raw_events
from meterbook.storage.migrations.versions.v0002_books import _add_columns, _of, _serial, _table
from meterbook.storage.types import BYTES, FLAG, INT, TEXT

revision = "0003"
down_revision = "0002"


_MICROS_MAX = 10**15
_SET_BUDGET = text("UPDATE budgets SET budget_json = :json WHERE org_id = :org AND budget_id = :id")


def upgrade() -> None:
    _add_people()
    _find_makers_of_tokens()
    _bring_limits_into_range()
    _mark_self_made_keys()
    _share_given_keys(time.time_ns() // 1_000_000)
    _table("holds", "fact_id", _of(INT, "fact_id request_ms micros released_ms"))
    op.create_index("holds_by_time", "holds", ["request_ms"])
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
    _queue_by_the_batch()
    _add_columns("rollup_checkpoints", INT, "hours_from_ms")
    op.execute("DELETE FROM usage_activity WHERE grouping_no <> 0 OR grain <> 3")
    _name_the_used_measures()
    add_markups()
    add_book_rows()
    _add_erasure()
    _add_columns("closings", INT, "hides_moves")
    op.execute("UPDATE closings SET hides_moves = 1")
    key = "org_id closed_month cost_id"
    _table("fixed_costs", key, _of(TEXT, f"{key} cost_json"))
    _add_spans()


def _add_spans() -> None:
    until = "forget_ms"
    _table("recent_spans", "org_id span", _of(TEXT, "org_id span span_json"), _of(INT, until))
    op.create_index("recent_spans_by_age", "recent_spans", [until])
    key = "org_id span call_span"
    _table("awaited_spans", key, _of(TEXT, key), _of(INT, until))
    op.create_index("awaited_spans_by_age", "awaited_spans", [until])


def _add_erasure() -> None:
    _add_columns("installation", INT, "deleted_events")
    _add_columns("raw_archives", INT, "earliest_ms")
    _table("reported_amounts", "ods_id", _of(INT, "ods_id"), _of(TEXT, "amount currency"))
    _table("erasures", "digest", _of(TEXT, "digest org_id anonymous_id"), _of(FLAG, "changed_rows"))
    op.create_index("erasures_by_org", "erasures", ["org_id"])
    _table("backups", "place", _of(TEXT, "place"))


def _name_the_used_measures() -> None:
    """They were bits, in this order."""
    names = """requests success failed canceled rejected measured partial unmeasured inconsistent
        unpriced user_requests user_success user_failed user_canceled user_rejected user_pending
        executions input_tokens cache_read_tokens cache_write_tokens output_tokens reasoning_tokens
        charge_micros late_settlement_micros correction_micros refund_micros late_settlements
        corrections refunds samples ttft_ms latency_ms approximate input_micros cache_read_micros
        cache_write_micros output_micros unit_micros saved_micros"""
    run = op.get_bind().execute
    bits = run(text("SELECT measures_used FROM log_head")).scalar() or 0
    used = sorted(name for bit, name in enumerate(names.split()) if bits >> bit & 1)
    _add_columns("log_head", TEXT, "used_measures")
    run(text("UPDATE log_head SET used_measures = :used"), {"used": " ".join(used)})
    op.execute("ALTER TABLE log_head DROP COLUMN measures_used")


def _queue_by_the_batch() -> None:
    _table(
        "raw_event_keys",
        "digest_high digest_low revision",
        _of(INT, "digest_high digest_low revision ods_id fingerprint"),
        _of(FLAG, "ignores_extras"),
    )
    _table(
        "raw_event_batches",
        "last_ods_id",
        _serial("last_ods_id"),
        _of(INT, "first_ods_id collector_time earliest_ms events"),
        _of(BYTES, "content"),
    )
    _table(
        "raw_event_queue",
        "last_ods_id",
        _of(INT, "last_ods_id first_ods_id"),
        _of(TEXT, "org_id"),
        _of(INT, "collector_time size_bytes"),
    )
    _table(
        "raw_event_failures",
        "ods_id",
        _of(INT, "ods_id"),
        _of(TEXT, "org_id"),
        _of(INT, "collector_time size_bytes"),
        _of(TEXT, "event_id status error_code error_message"),
        _of(INT, "revision event_time failures retry_ms"),
    )
    op.create_index("failures_by_status", "raw_event_failures", ["status", "ods_id", "org_id"])
    _add_columns("raw_archives", INT, "is_unconverted")
    convert_raw_events(context.config.attributes["transaction"])
    is_revision = text("revision <> 0")
    op.create_index(
        "keys_of_revisions",
        "raw_event_keys",
        ["digest_high"],
        sqlite_where=is_revision,
        postgresql_where=is_revision,
    )
    for table in ("usage_event_keys", "usage_event_ods", "raw_batches"):
        op.drop_table(table)
    op.execute("ALTER TABLE installation DROP COLUMN released_ods_id")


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
    for org_id, budget_id, as_json in run(text("SELECT * FROM budgets")).all():
        try:
            budget = json.loads(as_json)
            limit = min(max(budget["limit_micros"], 0), _MICROS_MAX)
        except (ValueError, TypeError, KeyError):
            continue
        if limit != budget["limit_micros"]:
            mended = json.dumps(budget | {"limit_micros": limit})
            run(_SET_BUDGET, {"json": mended, "org": org_id, "id": budget_id})


def _mark_self_made_keys() -> None:
    """A user made it: by a token, a link or single sign-on.

    The trail does not give the role of someone from single sign-on. Whoever has done more than
    look after their own keys is an admin.
    """
    run = op.get_bind().execute
    users = set(run(text("SELECT token_id FROM tokens WHERE role = 'user'")).scalars())
    trail = """SELECT actor, action, key_id, account_id FROM audit_trail
        LEFT JOIN issued_keys ON key_id = subject"""
    admins, made = set(), []
    for actor, action, key_id, account_id in run(text(trail)):
        if account_id != actor or action not in ("key.create", "key.rotate", "key.revoke"):
            admins.add(actor)
        if action == "key.create" and key_id:
            made.append((actor, key_id))
    for actor, key_id in made:
        is_user = actor == "a link for the role user" or actor.partition(" ")[0] in users
        if is_user or actor not in admins:
            run(text("UPDATE issued_keys SET is_self_made = 1 WHERE key_id = :id"), {"id": key_id})


def _share_given_keys(now_ms: int) -> None:
    """Put each self-made key that is in force under the key that a new one would share."""
    run = op.get_bind().execute
    with_owners = """SELECT k.*, b.budget_json, (
            SELECT c.account_id FROM managed_key_control_events c
            WHERE c.org_id = k.org_id AND c.virtual_key_id = k.key_id AND c.account_id <> ''
                AND c.change_type <> 'virtual_key_revoked' AND c.effective_from <= :now
                AND (c.effective_to IS NULL OR c.effective_to > :now)
            ORDER BY c.effective_from DESC, c.control_no DESC LIMIT 1
        ) AS owner
        FROM issued_keys k
        LEFT JOIN budgets b ON b.org_id = k.org_id AND b.budget_id = 'cap-' || k.key_id
        ORDER BY k.created_ms, k.key_id"""
    people: dict[tuple[str, str], list[Any]] = {}
    for key in run(text(with_owners), {"now": now_ms}).all():
        people.setdefault((key.org_id, key.owner or key.account_id), []).append(key)

    def ended_ms(key: Any) -> int:
        """Now, for a key that is in force."""
        return int(min(now_ms, key.revoked_ms or now_ms, key.expires_ms or now_ms))

    note = text("UPDATE issued_keys SET is_self_made = :own, given_id = :given WHERE key_id = :id")
    for (_, owner), keys in people.items():
        # A key that an admin has assigned to someone else was given to them.
        own = [key for key in keys if key.is_self_made and key.account_id == owner]
        given = [key for key in keys if key not in own]
        for key in given:
            if key.is_self_made:
                run(note, {"id": key.key_id, "own": 0, "given": ""})
        sharing = [key.key_id for key in own if ended_ms(key) == now_ms]
        if given and sharing:
            shared = max(given, key=lambda k: (ended_ms(k), bool(k.budget_json), k.created_ms))
            run(note, [{"id": key_id, "own": 1, "given": shared.key_id} for key_id in sharing])
            _count_under_cap(shared, sharing)


def _count_under_cap(given: Any, key_ids: list[str]) -> None:
    try:
        cap = json.loads(given.budget_json)
        cap["where"]["key"] = list(dict.fromkeys(cap["where"]["key"] + key_ids))
    except (ValueError, TypeError, KeyError):
        return
    values = {"json": json.dumps(cap), "org": given.org_id, "id": f"cap-{given.key_id}"}
    op.get_bind().execute(_SET_BUDGET, values)

"""Erases an account, step by step. A second run finishes whatever the first left undone.

The labels say what is the person's, so they change last of all that the database holds.
"""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from sqlalchemy import delete, select

from meterbook.books.access.tokens import TokenItem
from meterbook.books.admin.offboarding import end_access
from meterbook.books.owners.names import Names
from meterbook.books.projector.worker import project_all
from meterbook.core.digests import erased_digest
from meterbook.core.errors import Conflict, Unavailable
from meterbook.core.events.decoding import decode_checked
from meterbook.core.events.event import UsageEvent
from meterbook.core.scope import Scope
from meterbook.core.system.settings import Settings
from meterbook.core.text import Id, Name, check_name
from meterbook.core.times import Clock
from meterbook.ingest.collector.anonymous import anonymous_copy
from meterbook.ops.archive.deleting import LostFiles, sweep
from meterbook.ops.backups.schedule import known_backups
from meterbook.ops.erasing.scrubbing import Scrubber, new_anonymous_id
from meterbook.ops.erasing.tables import scrub_rows, scrub_tables
from meterbook.ops.erasing.traces import find_traces
from meterbook.storage import schema
from meterbook.storage.archived import stored_files
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.erasures import anonymous_among, anonymous_ids
from meterbook.storage.event_keys import ERASED, erased_ids, hidden_id, keys_of, mark_erased
from meterbook.storage.log.head import stop_older_work
from meterbook.storage.log.loading import drop_forgotten
from meterbook.storage.parquet import read_rows
from meterbook.storage.transaction import Transaction

# In the data folder, what imports and the status line remember. Neither needs it.
_CACHES = ("imports", "status")
_IF_UNBOOKED = "If it is only in dead letters, first offboard it with --new."
_KEYS_PER_STEP = 5_000


class Erasure(Struct, forbid_unknown_fields=True):
    """A preview unless `commit` is true."""

    account_id: Id
    org_id: Name | None = None
    commit: bool = False


class Erased(Struct):
    """The money stays, under `anonymous_id`. The counts are of values that only they have.

    `backups` still hold the person. `other_keys` and `tokens_to_rotate` are as for offboarding.
    """

    committed: bool
    anonymous_id: str | None
    executions: int
    amount_micros: int
    keys: int
    sessions: int
    projects: int
    tag_values: int
    backups: list[str]
    other_keys: list[str] = []
    tokens_to_rotate: list[TokenItem] = []


class _Owner(Struct, gc=False):
    org_id: str
    account_id: str | None = None
    session_id: object = None
    virtual_key_id: str | None = None


_decode_owner = msgspec.json.Decoder(_Owner).decode


def erase(db: Database, settings: Settings, scope: Scope, request: Erasure, clock: Clock) -> Erased:
    org_id, person = (
        scope.administered(request.org_id),
        check_name("account_id", request.account_id),
    )
    project_all(db, clock)
    with db.read() as tx:
        anonymous_id, known = (
            anonymous_ids(tx, org_id, [person]).get(person),
            Names(tx, org_id, "account"),
        )
        if anonymous_among(tx, org_id, [person]):
            raise Conflict(f"account_id: {person!r} is anonymous already")
    traces = find_traces(db, org_id, person, clock())
    if not (anonymous_id or person in known or traces.fact_ids):
        raise known.refusal(person, [each.id for each in known.match(person).nearest], _IF_UNBOOKED)
    backups = known_backups(db, settings)
    result = Erased(
        request.commit,
        anonymous_id,
        traces.executions,
        traces.amount_micros,
        len(traces.keys),
        len(traces.values["session"]),
        len(traces.values["project"]),
        len(traces.values["tag"]),
        backups if scope.role == "service" else [Path(each).name for each in backups],
    )
    if request.commit:
        result.anonymous_id = _begin(db, scope, org_id, person, clock, result)
        # From here on the collector stores nothing of them, so what is found now is all.
        project_all(db, clock)
        scrubber = Scrubber(find_traces(db, org_id, person, clock()), result.anonymous_id)
        if anonymous_id:
            # A file that an earlier run could not read may be back, and the labels no longer tell.
            with db.read() as tx:
                scrubber.traces.ods_ids.update(erased_ids(tx))
        lost = _erase_raw_events(db, scrubber)
        _remove_caches(settings, scrubber)
        scrub_rows(db, scrubber)
        with db.write() as tx:
            scrub_tables(tx, scrubber)
        _remove_copies(db, scrubber)
        if lost:
            raise Unavailable(f"all else is erased, but {lost}; restore it, and erase them again")
    return result


def _begin(
    db: Database, scope: Scope, org_id: str, person: str, clock: Clock, result: Erased
) -> str:
    with db.write() as tx:
        stop_older_work(tx)
        tx.keep_writers_out([schema.erasures])
        ended = end_access(tx, scope, org_id, person, clock)
        result.other_keys, result.tokens_to_rotate = ended.other_keys, ended.tokens_to_rotate
        if not (anonymous_id := anonymous_ids(tx, org_id, [person]).get(person)):
            digest, anonymous_id = erased_digest(org_id, "account", person), new_anonymous_id()
            tx.insert(schema.erasures, [(digest, org_id, anonymous_id, False)])
            record_change(
                tx, scope, org_id, "account.erase", anonymous_id, executions=result.executions
            )
    return anonymous_id


def _erase_raw_events(db: Database, scrubber: Scrubber) -> LostFiles | None:
    traces = scrubber.traces
    sessions, named_keys, deleted = traces.values["session"], traces.values["key"], set[int]()
    digests = [erased_digest(traces.org_id, "key", key) for key in named_keys]
    with db.write() as tx:
        tx.keep_writers_out([schema.erasures])
        rows = [(digest, traces.org_id, scrubber.anonymous_id, False) for digest in digests]
        tx.insert_new(schema.erasures, rows)
        # To undo a revised call takes its raw events, so it leaves its imports, and stays.
        revisions = Counter(key[:2] for key in traces.event_keys)
        revised = [key.ods_id for key in traces.event_keys if revisions[key[:2]] > 1]
        tx.execute(
            delete(schema.import_rows).where(tx.one_of(schema.import_rows.c.ods_id, revised))
        )

    def judge(ods_id: int, json: str, is_projected: bool) -> str | None:
        if (owner := _decode_owner(json)).org_id != traces.org_id:
            return json
        has_session = isinstance(owner.session_id, str) and owner.session_id in sessions
        account, key = owner.account_id or "", owner.virtual_key_id or ""
        is_on_their_key = key in traces.keys and account in ("", key, scrubber.anonymous_id)
        if (
            ods_id in traces.ods_ids
            or account == traces.account_id
            or has_session
            or (is_on_their_key and (key in named_keys or not is_projected))
        ):
            # One that has not been projected is money that is not in the books yet.
            named = (scrubber.anonymous_id if account else None, scrubber.values.get(key))
            return None if is_projected else anonymous_copy(decode_checked(json), *named)
        if (new := scrubber.raw_event(json)) is json:
            return json
        if (event_id := decode_checked(json).event_id) == decode_checked(new).event_id:
            return new
        fields = msgspec.json.decode(new, type=dict[str, msgspec.Raw])
        return msgspec.json.encode(
            {**fields, "event_id": hidden_id(traces.org_id, event_id)}
        ).decode()

    def on_delete(tx: Transaction, events: Mapping[int, UsageEvent]) -> None:
        found = keys_of(tx, {(e.org_id, e.event_id) for e in events.values()})
        mark_erased(tx, [key for own in found.values() for key in own if key.ods_id in events])
        deleted.update(events)

    lost = None
    try:
        for _ in sweep(db, judge, on_delete):
            pass
    except LostFiles as error:
        lost = error
    # These are of events that `raw_days` deleted earlier, or that still wait.
    rest = [k for k in traces.event_keys if k.ods_id not in deleted and k.fingerprint != ERASED]
    for first in range(0, len(rest), _KEYS_PER_STEP):
        with db.write(background=True) as tx:
            mark_erased(tx, rest[first : first + _KEYS_PER_STEP])
    with db.write() as tx:
        copies = tx.rows(select(schema.conflicts).where(schema.conflicts.c.org_id == traces.org_id))
        naming = (
            c for c in copies if judge(c.ods_id, c.raw_event_json, True) is not c.raw_event_json
        )
        tx.delete(schema.conflicts, [copy[:2] for copy in naming])
    return lost


def _remove_caches(settings: Settings, scrubber: Scrubber) -> None:
    for path in (path for name in _CACHES for path in (settings.folder / name).glob("*")):
        with suppress(OSError):
            text = path.read_bytes().decode(errors="replace")
            words = set(re.findall(r"[\w-]{8,}", text))
            if scrubber.text(text) != text or not words.isdisjoint(scrubber.values):
                path.unlink()


def _remove_copies(db: Database, scrubber: Scrubber) -> None:
    """Files that the books no longer name, ClickHouse's table, and the database's free space."""
    present = db.archive.names()
    with db.write() as tx:
        # Whoever was writing one of those files can now no longer make it a part of the books.
        stop_older_work(tx)
        named = {file.file_name for file in stored_files(tx)}
        own = schema.erasures.c.anonymous_id == scrubber.anonymous_id
        changed_rows = any(tx.values(select(schema.erasures.c.changed_rows).where(own)))
    for name in present - named:
        if name.startswith(("log-", ".writing-")) or (
            name.startswith("raw-") and _names(db, name, scrubber)
        ):
            db.archive.remove(name)
    if db.clickhouse:
        drop_forgotten(db)
    numbers_only = {schema.event_keys, schema.id_runs, schema.bookings, schema.import_rows}
    numbers_only |= set() if changed_rows else {schema.book_rows}
    db.overwrite_free_space([t for t in schema.metadata.sorted_tables if t not in numbers_only])


def _names(db: Database, file_name: str, scrubber: Scrubber) -> bool:
    """Whether a file that a kill left behind holds the person."""
    try:
        rows = list(read_rows(db.archive.fetch(file_name)))
    except Unavailable:
        return True
    traces = scrubber.traces
    return any(row[0] in traces.ods_ids or scrubber.text(row[2]) != row[2] for row in rows)

"""Takes a person out of the database's tables. No figure in any row changes."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Table, case, delete, func, or_, select, update

from meterbook.core.digests import digest64
from meterbook.core.tags import as_text, tags_in
from meterbook.ops.erasing.scrubbing import Scrubber
from meterbook.ops.erasing.traces import FREE_LABELS
from meterbook.reports.rollups.kinds import ROLLUPS
from meterbook.reports.rollups.rollup import FIGURES_AT, KEY_SIZE
from meterbook.storage import id_runs, lookup, schema
from meterbook.storage.database import Database
from meterbook.storage.event_keys import hidden_id
from meterbook.storage.execution_rows import HAS_LABELS
from meterbook.storage.installation import note_new_policy
from meterbook.storage.interning import digest_of
from meterbook.storage.ledger import add_to_balances
from meterbook.storage.log.head import lock_head, read_head, stop_older_work
from meterbook.storage.log.loads import forget_loads
from meterbook.storage.transaction import Row, Transaction

Scrubs = Mapping[str, Callable[[str], str]]

_row = schema.book_rows.c
_TEXTS = ("event_id", "request_id", "response_id", "error_code", "claim_json", "given_id", "reason")
_EVENTS_PER_STEP = 200_000
_CALLS_PER_STEP = 5_000


def scrub_rows(db: Database, scrubber: Scrubber) -> None:
    """The ids, reasons and claims in `book_rows`."""
    own = sorted(scrubber.traces.fact_ids)
    with db.read() as tx:
        head_seq = read_head(tx).event_seq
        org_no = tx.value(
            select(schema.orgs.c.org_no).where(schema.orgs.c.org_id == scrubber.traces.org_id)
        )
    # What an admin wrote can be on anyone's row. Others' ids are searched only for sure words.
    is_written = or_(_row.reason != "", _row.given_id != "", _row.claim_json != "")
    ids = func.lower(
        _row.event_id + " " + _row.request_id + " " + _row.response_id + _row.error_code
    )
    # A database may put only ASCII in lower case, so `_` stands for any other character.
    patterns = (re.sub(r"[^\w@. ]", "_", w, flags=re.ASCII).lower() for w in scrubber.words)
    may_name = or_(is_written, *map(ids.contains, patterns))

    def steps(tx: Transaction) -> Iterator[ColumnElement[bool]]:
        for first in range(0, len(own), _CALLS_PER_STEP):
            yield tx.one_of(_row.fact_id, own[first : first + _CALLS_PER_STEP])
        for seq in range(0, head_seq, _EVENTS_PER_STEP):
            in_step = _row.event_seq.between(seq + 1, seq + _EVENTS_PER_STEP)
            yield in_step & (_row.org_no + 0 == org_no) & may_name

    named = select(_row.event_seq, _row.line_no, _row.fact_id, *(_row[name] for name in _TEXTS))
    named = named.add_columns(schema.tag_sets.c.session).outerjoin(
        schema.tag_sets, schema.tag_sets.c.tag_no == _row.tag_no + 0
    )
    named = named.add_columns(schema.label_sets.c.account).outerjoin(schema.label_sets, HAS_LABELS)
    for condition in list(steps(tx)) if org_no else ():
        with db.read() as tx:
            rows = tx.rows(named.where(condition))
        if changes := [(row, new) for row in rows if (new := _texts_of(row, scrubber))]:
            with db.write(background=True) as tx:
                _change_rows(tx, changes)
                is_theirs = schema.erasures.c.anonymous_id == scrubber.anonymous_id
                tx.execute(update(schema.erasures).where(is_theirs).values(changed_rows=True))


def _texts_of(row: Any, scrubber: Scrubber) -> dict[str, str]:
    """Those that must change."""
    is_theirs, session = row.fact_id in scrubber.traces.fact_ids, row.session or ""

    def in_id(text: str) -> str:
        if is_theirs and session in scrubber.values and len(session) >= 8:
            text = text.replace(session, scrubber.anonymous_id)
        return scrubber.mentions(text) if not is_theirs else scrubber.in_own_id(text)

    new = {name: in_id(getattr(row, name)) for name in _TEXTS[:4]}
    new["claim_json"] = row.claim_json and scrubber.claim(row.claim_json)
    if is_theirs or row.account == scrubber.traces.account_id:
        new |= {"reason": scrubber.text(row.reason), "given_id": scrubber.in_own_id(row.given_id)}
    else:
        new |= {name: scrubber.mentions(getattr(row, name)) for name in ("reason", "given_id")}
    changed = {name: text for name, text in new.items() if text != getattr(row, name)}
    # What is sent again under one of these two ids must still be found.
    for name in changed.keys() & {"event_id", "given_id"}:
        changed[name] = hidden_id(scrubber.traces.org_id, getattr(row, name))
    return changed


def _change_rows(tx: Transaction, changes: Sequence[tuple[Any, dict[str, str]]]) -> None:
    lock_head(tx)
    for row, texts in changes:
        this = (_row.event_seq == row.event_seq, _row.line_no == row.line_no)
        tx.execute(update(schema.book_rows).where(*this).values(texts))
    if renamed := {row.fact_id for row, texts in changes if "response_id" in texts}:
        id_runs.forget_responses(tx, renamed)
        ids = id_runs.NewIds()
        for e in lookup.by_id(tx, renamed):
            ids.add_response(e.org_id, e.dimensions.source, e.response_id, e.fact_id, e.event_time)
        ids.store(tx)


def scrub_tables(tx: Transaction, scrubber: Scrubber) -> None:
    """All at once, so that every answer is right before it and after it."""
    tx.lift_limits()
    stop_older_work(tx)
    traces = scrubber.traces
    note_new_policy(tx)
    org_id, person = traces.org_id, traces.account_id
    _scrub_sets(tx, scrubber)
    _scrub_rollups(tx, scrubber)
    own = (schema.balances.c.org_id == org_id, schema.balances.c.account_id == person)
    for micros in tx.values(
        delete(schema.balances).where(*own).returning(schema.balances.c.balance_micros)
    ):
        add_to_balances(tx, {(org_id, scrubber.anonymous_id): micros})
    _blank_names(tx, scrubber)
    _rename_events_in_audit(tx, org_id)
    for table, scrubs in _scrubs_by_table(scrubber).items():
        # The trail of the whole installation, and its tokens, are of no org.
        in_org = [table.c.org_id.in_([org_id, ""])] if "org_id" in table.c else []
        _rewrite(tx, table, scrubs, *in_org)
    admitted = schema.dimension_values.c
    is_free = (admitted.org_id == org_id, admitted.dimension.in_(FREE_LABELS))
    _rewrite(tx, schema.dimension_values, {"value": scrubber.label}, *is_free)
    for table, column in (
        (schema.sessions, "grant_json"),
        (schema.proxy_holdings, "holding_json"),
        (schema.recent_spans, "span_json"),
    ):
        found = [row for row in tx.each(select(table)) if _names(row, column, scrubber)]
        tx.delete(table, [row[: len(table.primary_key)] for row in found])
    # These are copies, which spell the labels out. They are made again.
    tx.execute(delete(schema.segments))
    forget_loads(tx)


def _names(row: Any, column: str, scrubber: Scrubber) -> bool:
    text = getattr(row, column)
    return bool(
        scrubber.traces.org_id in (getattr(row, "org_id", None) or text)
    ) and text != scrubber.json(text)


def _scrubs_by_table(scrubber: Scrubber) -> dict[Table, Scrubs]:
    account, label, text, json = scrubber.account, scrubber.label, scrubber.text, scrubber.json
    of_quotas = {"upstream": label}
    return {
        schema.directory: {"id": lambda id_: label(account(id_)), "name": scrubber.mentions},
        schema.control_events: {
            **dict.fromkeys(("virtual_key_id", "seat_id", "binding_id", "credential_id"), label),
            "event_id": scrubber.in_own_id,
            "account_id": account,
            "raw_event_json": json,
        },
        schema.issued_keys: {
            "account_id": account,
            "name": scrubber.mentions,
            "terms_json": scrubber.raw_event,
        },
        schema.tokens: {
            "account_id": account,
            "made_by": account,
            "key": label,
            "label": scrubber.mentions,
        },
        schema.key_digests: {"key": label},
        schema.budgets: {"budget_id": scrubber.in_own_id, "budget_json": scrubber.rule},
        schema.fixed_costs: {"cost_id": scrubber.in_own_id, "cost_json": scrubber.rule},
        schema.markups: {"markup_id": scrubber.in_own_id, "markup_json": scrubber.rule},
        schema.channels: {"channel_id": scrubber.in_own_id, "channel_json": scrubber.raw_event},
        schema.deliveries: {"channel_id": scrubber.in_own_id, "problem": text},
        schema.alerts: {"data_json": json},
        schema.audit: {"actor": text, "subject": text, "details_json": json},
        schema.imports: {"summary_json": json},
        schema.provider_objects: {"object_json": json},
        schema.failures: {"event_id": scrubber.in_own_id, "error_message": text},
        schema.projector_tasks: {"last_error_message": text},
        schema.senders: {"source_id": scrubber.mentions},
        schema.unread: {"name": scrubber.mentions},
        schema.bill_lines: {"name": scrubber.mentions, "label": scrubber.mentions},
        schema.quota_history: of_quotas,
        schema.latest_quotas: of_quotas,
    }


def _blank_names(tx: Transaction, scrubber: Scrubber) -> None:
    traces, entry, key, token = (
        scrubber.traces,
        schema.directory.c,
        schema.issued_keys.c,
        schema.tokens.c,
    )
    is_person = (entry.kind == "account") & (entry.id == traces.account_id)
    is_theirs = is_person | ((entry.kind == "key") & tx.one_of(entry.id, traces.keys))
    tx.execute(
        update(schema.directory).where(entry.org_id == traces.org_id, is_theirs).values(name="")
    )
    own_keys = (key.org_id == traces.org_id, tx.one_of(key.key_id, traces.keys))
    tx.execute(update(schema.issued_keys).where(*own_keys).values(name="", terms_json="{}"))
    own_tokens = (token.account_org == traces.org_id, token.account_id == traces.account_id)
    tx.execute(update(schema.tokens).where(*own_tokens).values(label=""))


def _rename_events_in_audit(tx: Transaction, org_id: str) -> None:
    """An event's id can hold more of them than the words that are looked for, such as a session."""
    of_org = (schema.audit.c.org_id == org_id, schema.audit.c.action.startswith("ledger."))
    subjects = tx.values(select(schema.audit.c.subject).where(*of_org).distinct())
    stored = {e.event_id for e in lookup.by_event(tx, {(org_id, each) for each in subjects})}
    hidden = {each: new for each in subjects if (new := hidden_id(org_id, each)) in stored}
    _rewrite(tx, schema.audit, {"subject": lambda each: hidden.get(each, each)}, *of_org)


def _changed(
    tx: Transaction, table: Table, scrubs: Scrubs, *conditions: Any
) -> list[tuple[Row, Row]]:
    """Each row that must change, and what it becomes."""
    places = [(table.columns.keys().index(name), scrub) for name, scrub in scrubs.items()]
    known: dict[tuple[int, str], str] = {}
    found = []
    for row in tx.each(select(table).where(*conditions)):
        new = list(row)
        for place, scrub in places:
            if (text := row[place]) and (new_text := known.get((place, text))) is None:
                new_text = scrub(text)
                if len(known) < 100_000:
                    known[place, text] = new_text
            new[place] = new_text if text else text
        if new != list(row):
            found.append((tuple(row), tuple(new)))
    return found


def _rewrite(tx: Transaction, table: Table, scrubs: Scrubs, *conditions: Any) -> None:
    changed = _changed(tx, table, scrubs, *conditions)
    key = [table.columns.keys().index(column.name) for column in table.primary_key]
    tx.delete(table, [tuple(old[place] for place in key) for old, _ in changed])
    tx.insert_new(table, [new for _, new in changed])


def _scrub_sets(tx: Transaction, scrubber: Scrubber) -> None:
    def in_tags(text: str) -> str:
        return as_text({name: scrubber.label(value) for name, value in tags_in(text).items()})

    org_id, attributes = scrubber.traces.org_id, schema.attribute_sets
    of_labels = {"account": scrubber.account, **dict.fromkeys(FREE_LABELS, scrubber.label)}
    of_attributes = {"reported_account": scrubber.account, "anomaly_reason": scrubber.quoted}
    of_attributes["control_event_id"] = scrubber.in_own_id
    for table, changed in {
        schema.label_sets: _changed(
            tx, schema.label_sets, of_labels, schema.label_sets.c.org_id == org_id
        ),
        schema.tag_sets: _changed(
            tx, schema.tag_sets, {"session": scrubber.label, "tags": in_tags}
        ),
        attributes: _changed(tx, attributes, of_attributes),
    }.items():
        digests = [digest_of(new[2:]) for _, new in changed]
        taken = set(tx.values(select(table.c.digest).where(tx.one_of(table.c.digest, digests))))
        rows = []
        for (_, new), digest in zip(changed, digests, strict=True):
            # Two sets can become the same. Both stay, and new rows use the first.
            rows.append((new[0], f"{digest}:{new[0]}" if digest in taken else digest, *new[2:]))
            taken.add(digest)
        tx.replace(table, rows)
        if table is not schema.label_sets:
            _keep_for_other_orgs(tx, table, org_id, {old[0]: old for old, _ in changed})


def _keep_for_other_orgs(tx: Transaction, table: Table, org_id: str, old: dict[Any, Row]) -> None:
    """All orgs share these sets. The others' rows move to copies that read as before."""
    number = _row[table.columns[0].name]
    others = tx.values(select(schema.orgs.c.org_no).where(schema.orgs.c.org_id != org_id))
    theirs = (tx.one_of(_row.org_no, others), tx.one_of(number + 0, old))
    if old and others and (used := tx.values(select(number).where(*theirs).distinct())):
        first = tx.value(select(func.max(table.columns[0]))) + 1
        copies = {was: new for new, was in enumerate(used, first)}
        tx.insert(table, [(new, *old[was][1:]) for was, new in copies.items()])
        moved = {number: case(copies, value=number)}
        tx.execute(update(schema.book_rows).where(*theirs).values(moved))


def _scrub_rollups(tx: Transaction, scrubber: Scrubber) -> None:
    # A rebuild that is under way has read the old labels. It stops, as if another had taken over.
    tx.execute(
        update(schema.checkpoints).values(
            shadow_generation=schema.checkpoints.c.shadow_generation + 1, shadow_seen_ms=0
        )
    )
    scrubs = {"account": scrubber.account, **dict.fromkeys(FREE_LABELS, scrubber.label)}
    for rollup in ROLLUPS:
        stored = rollup.table.c
        of_org = (stored.org_id == scrubber.traces.org_id,)
        for grouping in rollup.groupings:
            own = {
                f"value_{n}": scrubs[name]
                for n, name in enumerate(grouping.columns)
                if name in scrubs
            }
            generations = range(
                1 + tx.value(select(func.max(schema.checkpoints.c.shadow_generation)))
            )
            these = (
                *of_org,
                stored.grouping_no == grouping.number,
                stored.generation.in_(generations),
            )
            for name, scrub in own.items():
                values = tx.values(select(stored[name]).where(*these).distinct())
                gone = [value for value in values if scrub(value) != value]
                changed = (
                    _changed(tx, rollup.table, own, *these, tx.one_of(stored[name], gone))
                    if gone
                    else []
                )
                tx.delete(rollup.table, [old[:KEY_SIZE] for old, _ in changed])
                merged: dict[Row, Row | None] = {}
                for _, new in changed:
                    digest = digest64(new[KEY_SIZE:FIGURES_AT][: len(grouping.columns)])
                    row = (*new[: KEY_SIZE - 1], digest, *new[KEY_SIZE:])
                    earlier = merged.get(row[:KEY_SIZE])
                    merged[row[:KEY_SIZE]] = rollup.merge(row, earlier) if earlier else row
                rollup.store(tx, rollup.prepare(tx, list(filter(None, merged.values()))))

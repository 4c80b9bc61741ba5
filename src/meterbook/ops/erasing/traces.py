"""What the books hold of one person, and which of it nobody else has. This only reads."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
from sqlalchemy import select

from meterbook.books.owners.keys import keys_of
from meterbook.books.projector.calls import whole_calls
from meterbook.core.dimensions import LABELS, ORG_ACCOUNT
from meterbook.core.execution import Execution
from meterbook.core.tags import tags_in
from meterbook.ingest.sources.otel.ancestry import earlier_versions
from meterbook.storage import event_keys, lookup
from meterbook.storage.database import Database
from meterbook.storage.event_keys import Key
from meterbook.storage.schema import audit, directory, issued_keys, label_sets, tag_sets, tokens
from meterbook.storage.searching import fact_ids_of_account, only_used_by, sets_used_by
from meterbook.storage.transaction import Transaction

# Senders choose the values of these, so they can name someone. No amount depends on them.
FREE_LABELS = ("seat", "key", "project", "upstream", "client", "endpoint")

_PAGE_SIZE = 5_000


@dataclass
class Traces:
    org_id: str
    account_id: str
    fact_ids: set[int] = field(default_factory=set)
    ods_ids: set[int] = field(default_factory=set)
    event_keys: list[Key] = field(default_factory=list)
    executions: int = 0
    amount_micros: int = 0
    # Their display names, and the names of their keys and tokens.
    names: set[str] = field(default_factory=set)
    key_names: set[str] = field(default_factory=set)
    keys: set[str] = field(default_factory=set)
    # By `seat`, `key`, `project`, `session` and `tag`, the values that only their calls have.
    values: dict[str, set[str]] = field(default_factory=dict)
    # The ids and names of everyone and everything else, which must stay as they are.
    others: set[str] = field(default_factory=set)


def find_traces(db: Database, org_id: str, account_id: str, now_ms: int) -> Traces:
    """Each page has a snapshot of its own, so that none is held for long."""
    traces, used = Traces(org_id, account_id), (Counter[int](), Counter[int]())
    with db.read() as tx:
        candidates = fact_ids_of_account(tx, org_id, account_id)
    for first in range(0, len(candidates), _PAGE_SIZE):
        with db.read() as tx:
            page = lookup.by_id(tx, candidates[first : first + _PAGE_SIZE])
            own = [e for e in page if _is_theirs(e, account_id)]
            more = (*_nameless_witnesses(tx, own), *_before_moving(tx, own, account_id))
            own += {e.fact_id: e for e in more if e.fact_id not in traces.fact_ids}.values()
            _add_calls(tx, traces, own)
            for counts, sets in zip(used, sets_used_by(tx, [e.fact_id for e in own]), strict=True):
                counts.update(sets)
    with db.read() as tx:
        _add_names(tx, traces, now_ms)
        _add_values(tx, traces, *used)
    return traces


def _is_theirs(e: Execution, account_id: str) -> bool:
    return (e.dimensions.account or e.reported_account or ORG_ACCOUNT) == account_id


def _nameless_witnesses(tx: Transaction, own: list[Execution]) -> Iterator[Execution]:
    """A second source's report of their call is about them, though it names no account."""
    for call in whole_calls(tx, own):
        yield from (e for e in call if _is_theirs(e, ORG_ACCOUNT) and e.set_aside)


def _before_moving(tx: Transaction, own: list[Execution], account_id: str) -> Iterator[Execution]:
    """A span's call may have been booked before the span around it said that it was theirs."""
    earlier = {(e.org_id, event_id) for e in own for event_id in earlier_versions(e.event_id)}
    return (e for e in lookup.by_event(tx, earlier) if not _is_theirs(e, account_id))


def _add_calls(tx: Transaction, traces: Traces, own: list[Execution]) -> None:
    traces.fact_ids.update(e.fact_id for e in own)
    traces.executions += len(own)
    traces.amount_micros += sum(e.net_micros for e in own)
    standing = [(e.org_id, e.event_id) for e in own if e.set_aside != "undone"]
    traces.ods_ids.update(e.fact_id for e in own)
    keys = [key for own in event_keys.keys_of(tx, standing).values() for key in own]
    traces.event_keys += keys
    traces.ods_ids.update(key.ods_id for key in keys)


def _add_names(tx: Transaction, traces: Traces, now_ms: int) -> None:
    org_id, person, others = traces.org_id, traces.account_id, traces.others
    traces.keys = keys_of(tx, org_id, [person], now_ms)
    for entry in tx.each(select(directory).where(directory.c.org_id == org_id)):
        if (entry.kind, entry.id) == ("account", person):
            traces.names.add(entry.name)
        elif entry.kind == "key" and entry.id in traces.keys:
            traces.key_names.add(entry.name)
        elif entry.kind == "account":
            others.update((entry.id, entry.name))
        others.add(entry.team)
    for key in tx.each(select(issued_keys).where(issued_keys.c.org_id == org_id)):
        (traces.key_names if key.key_id in traces.keys else others).add(key.name)
    # Only the audit trail has all the names, projects and tags that their keys have had.
    of_keys = (audit.c.org_id == org_id, tx.one_of(audit.c.subject, traces.keys))
    for json in tx.values(select(audit.c.details_json).where(*of_keys)):
        terms = msgspec.json.decode(json)
        texts = (terms.get("name"), terms.get("project"), *(terms.get("tags") or {}).values())
        traces.key_names.update(filter(None, texts))
    for token in tx.each(select(tokens)):
        is_theirs = (token.account_org, token.account_id) == (org_id, person)
        (traces.key_names if is_theirs else others).add(token.label)


def _add_values(tx: Transaction, traces: Traces, labels: Counter[int], tags: Counter[int]) -> None:
    """A text that anyone else's call has, under whatever name, is in the books anyway."""
    own_labels, own_tags = only_used_by(tx, "label_no", labels), only_used_by(tx, "tag_no", tags)
    values = {name: set[str]() for name in ("seat", "key", "project", "session", "tag")}
    shared: set[str] = set()
    for row in tx.each(select(label_sets).where(label_sets.c.org_id == traces.org_id)):
        if row.account == traces.account_id or row.label_no in own_labels:
            for name in ("seat", "key", "project"):
                values[name].add(getattr(row, name))
        else:
            shared.update(row[3:])
            traces.others.add(row.account)
        shared.update(getattr(row, n) for n in LABELS if n not in (*FREE_LABELS, "account"))
    for row in tx.each(select(tag_sets).where(tx.one_of(tag_sets.c.tag_no, own_tags))):
        values["session"].add(row.session)
        values["tag"].update(tags_in(row.tags).values())
    issued = set(
        tx.values(select(issued_keys.c.key_id).where(issued_keys.c.org_id == traces.org_id))
    )
    # An issued key's id is random, and a provider's key is known by a digest. Any other is a name.
    values["key"] = {key for key in traces.keys - issued if not _is_digest(key)}
    candidates = traces.key_names.union(*values.values())
    shared.update(candidates.intersection(_texts_of_tags(tx, own_tags)))
    traces.key_names -= shared
    for own in (traces.names, traces.key_names, traces.others):
        own -= {"", traces.account_id}
    traces.values = {name: own - shared - traces.others - {""} for name, own in values.items()}


def _texts_of_tags(tx: Transaction, but: Iterable[int]) -> Iterator[str]:
    skipped = set(but)
    for number, session, tags in tx.each(
        select(tag_sets.c.tag_no, tag_sets.c.session, tag_sets.c.tags)
    ):
        if number not in skipped:
            yield session
            yield from tags_in(tags).values()


def _is_digest(key: str) -> bool:
    return len(key) == 64 and not key.strip("0123456789abcdef")

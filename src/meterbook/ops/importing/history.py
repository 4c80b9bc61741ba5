"""The list of imports, and what the books already hold of one that is about to be made."""

import re
from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs
from sqlalchemy import func, select, update

from meterbook.books.admin.replacing import ROWS_MAX, Row, repeats_among
from meterbook.books.prices.providers import Providers
from meterbook.books.quotas.snapshots import Snapshot, Snapshots, add_snapshots
from meterbook.core.errors import BadInput
from meterbook.core.events.event import GATEWAYS, IMPORT_ID
from meterbook.core.paging import Page, Paging
from meterbook.core.prices.model_names import without_date
from meterbook.core.scope import SERVICE, Scope
from meterbook.core.text import Name, check_storable
from meterbook.core.times import DAY_MS, MINUTE_MS, now_ms, to_datetime, to_datetime_or_none
from meterbook.ops.importing.summary import Summary, Time, likeness
from meterbook.reports.reconciling.booked import by_utc_day
from meterbook.storage.database import Database
from meterbook.storage.erasures import anonymous_ids
from meterbook.storage.imports import State, is_being_booked
from meterbook.storage.installation import read_installation
from meterbook.storage.schema import imports
from meterbook.storage.searching import has_released_rows
from meterbook.storage.transaction import Transaction

USES_MAX = 20_000
QUOTAS_MAX = 32
_COMPARED_MAX = 5_000
_SET_ACCOUNT = re.compile("--set account_id=(.+?)(?= --set |$)")


class ImportItem(Struct):
    """`added` rows were new to the books, and `repeated` ones were there already."""

    id: str
    org_id: str
    state: State
    began_at: datetime
    name: str
    format: str
    options: str
    added: int
    repeated: int
    first_at: datetime | None
    last_at: datetime | None


class Use(Struct, frozen=True, array_like=True):
    """A UTC day on which an import has calls that no response's id could tell from another's."""

    day_ms: Time
    provider: Name
    model: Name
    client: Name
    is_sum: bool


class Description(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """With an `id`, the summary is kept for that import. Without, it is only compared."""

    summary: Summary
    id: Name | None = None
    org_id: Name | None = None
    uses: Annotated[list[Use], Meta(max_length=USES_MAX)] = []
    # What the logs said of their plans. A sender may say as much in any event's `quota_headers`.
    quotas: Annotated[list[Snapshot], Meta(max_length=QUOTAS_MAX)] = []
    # Some of its rows from the time that it shares with earlier tables.
    rows: Annotated[list[Row], Meta(max_length=ROWS_MAX)] = []


class Earlier(Struct):
    id: str
    began_at: datetime
    has_same_ids: bool
    has_same_options: bool
    # It is an export of the same days, added up in another way.
    is_regrouped: bool
    is_same_file: bool
    is_table: bool


class Repeat(Struct):
    """A row that an earlier table has under another id."""

    import_id: str
    at: datetime


class Findings(Struct):
    alike: list[Earlier]
    # The time that it shares with earlier tables, and whether the books still lack rows of theirs.
    shared_ms: tuple[Time, Time] | None
    is_behind: bool
    repeat: Repeat | None
    # The sources that hold a provider's calls on the days of the sums.
    sources: list[str]
    has_released_rows: bool
    # The uses on whose day a gateway reported the same client, or for a sum the same model.
    proxied: list[Use]
    undone_imports: int
    standing_imports: int
    timezone: str


def list_imports(
    db: Database, scope: Scope, org_id: str | None, paging: Paging
) -> Page[ImportItem]:
    """Newest first."""
    scope.require("admin", "viewer")
    listed = select(imports).order_by(imports.c.import_no.desc()).limit(paging.limit + 1)
    if org_id := scope.org_or_all(org_id):
        listed = listed.where(imports.c.org_id == org_id)
    if after := paging.after(tuple[int]):
        listed = listed.where(imports.c.import_no < after[0])
    with db.read() as tx:
        rows, cursor = paging.take(tx.rows(listed), lambda row: (row.import_no,))
    return Page([_item(row, _summary_of(row)) for row in rows], cursor)


def describe_import(db: Database, scope: Scope, given: Description) -> Findings:
    scope.require("admin", "ingest")
    org_id = scope.org(given.org_id)
    for name in given.summary.__struct_fields__:
        check_storable(f"summary.{name}", getattr(given.summary, name))
    if given.quotas:
        add_snapshots(db, SERVICE, Snapshots(given.quotas, org_id), now_ms())
    if given.id is not None:
        if not IMPORT_ID.fullmatch(given.id):
            raise BadInput("id: is not an import's id")
        # A table can name several orgs. The first description of an import stands.
        own = [imports.c.import_id == given.id, imports.c.summary_json == ""]
        own += [] if scope.role == "service" else [imports.c.org_id == org_id]
        as_json = msgspec.json.encode(given.summary).decode()
        with db.write() as tx:
            named = _SET_ACCOUNT.findall(given.summary.options)
            for account_id, anonymous_id in anonymous_ids(tx, org_id, named).items():
                options = f"--set account_id={anonymous_id}"
                name = given.summary.name.replace(account_id, anonymous_id)
                summary = structs.replace(given.summary, name=name, options=options)
                as_json = msgspec.json.encode(summary).decode()
            tx.execute(update(imports).where(*own).values(summary_json=as_json))
    with db.read() as tx:
        counted = select(func.count()).where(imports.c.org_id == org_id)
        standing = imports.c.state == "standing"
        earlier = _earlier(tx, org_id, given)
        tables = _tables_beside(given.summary, earlier)
        return Findings(
            _alike(given.summary, earlier),
            _shared_time(given.summary, tables.values()),
            is_being_booked(tx, org_id, tables),
            _first_repeat(tx, org_id, given, tables),
            *_held(tx, org_id, given.uses),
            undone_imports=tx.value(counted.where(~standing)),
            standing_imports=tx.value(counted.where(standing)),
            timezone=read_installation(tx).calendar.name,
        )


def is_undone(db: Database, org_id: str, import_id: str) -> bool:
    named = (imports.c.org_id == org_id, imports.c.import_id == import_id)
    with db.read() as tx:
        return bool(tx.value(select(func.count()).where(*named, imports.c.state != "standing")))


def _earlier(tx: Transaction, org_id: str, given: Description) -> list[tuple[Any, Summary]]:
    others = select(imports).where(imports.c.org_id == org_id, imports.c.state != "undone")
    others = others.where(imports.c.import_id != (given.id or "")).order_by(
        imports.c.import_no.desc()
    )
    rows = tx.rows(others.limit(_COMPARED_MAX)) if given.summary.samples else ()
    return [(row, _summary_of(row)) for row in rows]


def _alike(new: Summary, earlier: list[tuple[Any, Summary]]) -> list[Earlier]:
    found = []
    for row, old in earlier:
        is_alike, has_same_ids = likeness(old, new)
        shares_a_day = (
            max(old.first_ms, new.first_ms) // DAY_MS <= min(old.last_ms, new.last_ms) // DAY_MS
        )
        is_same_kind = old.format == new.format and old.grouping is not None
        is_regrouped = (
            is_same_kind and shares_a_day and not is_alike and old.grouping != new.grouping
        )
        if is_alike or is_regrouped:
            began_at, same = to_datetime(row.began_ms), old.options == new.options
            is_same_file = bool(new.file_sha256) and old.file_sha256 == new.file_sha256
            facts = has_same_ids, same, is_regrouped, is_same_file, old.format == "table"
            found.append(Earlier(row.import_id, began_at, *facts))
    return found


def _tables_beside(new: Summary, earlier: list[tuple[Any, Summary]]) -> dict[str, Summary]:
    """By their imports' ids, the tables that could have a row of its own under another id."""
    return {
        row.import_id: old
        for row, old in earlier
        if old.format == "table" and _shared_time(new, [old])
        if not (old.has_own_ids and new.has_own_ids)
        if (old.file_sha256, old.options) != (new.file_sha256, new.options)
    }


def _shared_time(new: Summary, others: Collection[Summary]) -> tuple[int, int] | None:
    """In whole minutes, since either file may have lost its seconds."""
    first_ms = max(new.first_ms, min((old.first_ms for old in others), default=new.last_ms))
    last_ms = min(new.last_ms, max((old.last_ms for old in others), default=0))
    start, end = first_ms // MINUTE_MS, last_ms // MINUTE_MS + 1
    return (start * MINUTE_MS, end * MINUTE_MS) if others and start < end else None


def _first_repeat(
    tx: Transaction, org_id: str, given: Description, tables: dict[str, Summary]
) -> Repeat | None:
    """If two files are read in the same way, and name different accounts, we believe them."""
    for row, e in repeats_among(tx, org_id, given.rows):
        is_anothers = row.account and e.reported_account not in ("", row.account)
        old = tables.get(e.import_id)
        if old and not (is_anothers and old.options == given.summary.options):
            return Repeat(e.import_id, to_datetime(row.event_ms))
    return None


def _held(tx: Transaction, org_id: str, uses: list[Use]) -> tuple[list[str], bool, list[Use]]:
    if not uses:
        return [], False, []
    within = min(use.day_ms for use in uses), max(use.day_ms for use in uses) + DAY_MS
    providers = Providers(tx)
    summed = {(u.day_ms, providers.of_call(u.provider, u.model)) for u in uses if u.is_sum}
    sources, relayed = set[str](), set[tuple[int, str]]()
    by = ("source", "plan", "client", "provider", "model")
    for (day_ms, source, plan, client, *call), _ in by_utc_day(tx, org_id, within, by):
        if plan == "api" and (day_ms, providers.of_call(*call)) in summed:
            sources.add(source)
        if source in GATEWAYS:
            relayed |= {(day_ms, name) for name in (client, without_date(call[1])) if name}
    models = {use.model for use in uses if use.is_sum}
    return (
        sorted(sources),
        "" in sources and has_released_rows(tx, org_id, within, models),
        [
            use
            for use in uses
            if (use.day_ms, use.client) in relayed
            or (use.is_sum and (use.day_ms, without_date(use.model)) in relayed)
        ],
    )


def _summary_of(row: Any) -> Summary:
    return msgspec.json.decode(row.summary_json or "{}", type=Summary)


def _item(row: Any, summary: Summary) -> ImportItem:
    return ImportItem(
        row.import_id,
        row.org_id,
        row.state,
        to_datetime(row.began_ms),
        summary.name,
        summary.format,
        summary.options,
        row.added,
        row.repeated,
        to_datetime_or_none(summary.first_ms or None),
        to_datetime_or_none(summary.last_ms or None),
    )

"""Sends the company's calls through the collector, booking each day when it ended."""

from collections.abc import Callable, Iterable
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from meterbook.books.admin.entries import EntryRequest, post_entry
from meterbook.books.owners.directory import Change, Changes, change_directory
from meterbook.books.projector.worker import project_all
from meterbook.books.quotas.snapshots import Snapshot, Snapshots, add_snapshots
from meterbook.books.quotas.state import Window
from meterbook.core.calendar import Calendar
from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.errors import Conflict
from meterbook.core.events.event import UsageEvent
from meterbook.core.scope import SERVICE
from meterbook.core.times import DAY_MS, HOUR_MS, MINUTE_MS, to_datetime
from meterbook.ingest.collector.control import ControlEvent, ingest_control_events
from meterbook.ingest.collector.ingest import ingest
from meterbook.ops.demo import admin, company, traffic
from meterbook.ops.pipeline.folding import fold_all
from meterbook.storage import lookup
from meterbook.storage.database import Database
from meterbook.storage.event_keys import has_keys
from meterbook.storage.installation import change_installation, read_installation
from meterbook.storage.log.head import read_head

DAYS = 60
_TOP_UP_MICROS = 150_000_000


def fill(db: Database, now_ms: int, progress: Callable[[float], None]) -> None:
    """Run again, it goes on from where it stopped."""
    calendar, began_ms, filled_ms = _begin(db, now_ms)
    days = calendar.edges("day", max(filled_ms, now_ms - DAYS * DAY_MS), now_ms + 1)
    _name_things(db, days[0])
    for number, (start_ms, end_ms) in enumerate(pairwise(days), 1):
        if not filled_ms and (number == 1 or calendar.local(start_ms).day == 1):
            _top_up(db, start_ms)
        hours = calendar.edges("hour", start_ms, min(end_ms, now_ms))[:-1]
        calls = [call for at in hours for call in traffic.calls_in_hour(calendar, at, began_ms)]
        booked_ms = min(end_ms - 1, now_ms)
        send(db, [call for call in calls if int(call.event_time) <= booked_ms], booked_ms)
        project_all(db, _stopped_at(booked_ms))
        progress(number / len(days))
    send(db, traffic.trickle(now_ms - 15 * MINUTE_MS, now_ms), now_ms)
    if not filled_ms:
        send(db, admin.imported_calls(began_ms), now_ms)
    _make_trouble(db, began_ms, now_ms)
    if not filled_ms:
        admin.end_months(db, began_ms)
        admin.set_budgets(db, now_ms)
    _report_quotas(db, now_ms)
    fold_all(db, _stopped_at(now_ms))


def send(db: Database, events: Iterable[UsageEvent], now_ms: int) -> None:
    in_order = sorted(events, key=lambda event: int(event.event_time))
    ingest(db, SERVICE, [msgspec.json.encode(event) for event in in_order], now_ms)


def _stopped_at(now_ms: int) -> Callable[[], int]:
    return lambda: now_ms


def _begin(db: Database, now_ms: int) -> tuple[Calendar, int, int]:
    """The books' calendar, when the demo was first run, and the last booking."""
    with db.write() as tx:
        head, stored = read_head(tx), read_installation(tx)
        if stored.demo_began_ms is None:
            if head.entry_no or has_keys(tx):
                raise Conflict("these books are in use; give the demo a folder of its own")
            change_installation(tx, demo_began_ms=now_ms)
        return stored.calendar, stored.demo_began_ms or now_ms, head.booked_ms


def _name_things(db: Database, since_ms: int) -> None:
    with db.read() as tx:
        if read_head(tx).entry_no:
            return
    changes = []
    for account, (name, team) in company.ACCOUNTS.items():
        changes += [
            Change("account", account, name, team),
            Change("key", f"key-{account}", f"{name}'s key"),
        ]
    change_directory(db, SERVICE, Changes(changes), lambda: since_ms)


def _top_up(db: Database, at_ms: int) -> None:
    for account in company.ACCOUNTS:
        entry_id = f"sample-top-up-{account}-{at_ms}"
        request = EntryRequest(
            entry_id, "topup", _TOP_UP_MICROS, account_id=account, reason="Monthly budget"
        )
        post_entry(db, SERVICE, request, _stopped_at(at_ms))


def _make_trouble(db: Database, began_ms: int, now_ms: int) -> None:
    """A refund, a review and a conflict."""
    base = UsageEvent(
        event_id="sample-runaway",
        request_id="sample-runaway",
        org_id=DEFAULT_ORG,
        event_time=began_ms - 3 * HOUR_MS,
        request_status="success",
        account_id=company.USER,
        virtual_key_id=f"key-{company.USER}",
        credential_id="anthropic-main",
        provider_code="anthropic",
        protocol_type="anthropic",
        model="claude-opus-4-5",
        project="coding-agent",
        input_tokens=150_000,
        output_tokens=64_000,
    )
    expired = ControlEvent(
        event_id="sample-expired",
        org_id=DEFAULT_ORG,
        virtual_key_id="key-expired",
        change_type="virtual_key_issued",
        effective_from=began_ms - DAYS * DAY_MS,
        effective_to=began_ms - DAY_MS,
    )
    ingest_control_events(db, SERVICE, [msgspec.json.encode(expired)])
    doubtful = replace(
        base,
        event_id="sample-doubtful",
        request_id="sample-doubtful",
        virtual_key_id="key-expired",
        output_tokens=900,
    )
    send(
        db, [base, doubtful, *[replace(doubtful, output_tokens=950)] * (began_ms == now_ms)], now_ms
    )
    project_all(db, _stopped_at(now_ms))
    with db.read() as tx:
        settled_micros = lookup.one_by_event(tx, DEFAULT_ORG, base.event_id).settled_micros
    if settled_micros:
        refund = EntryRequest(
            "sample-refund",
            "refund",
            settled_micros,
            event_id=base.event_id,
            reason="The agent looped",
        )
        post_entry(db, SERVICE, refund, _stopped_at(now_ms))


def _report_quotas(db: Database, now_ms: int) -> None:
    now = to_datetime(now_ms)
    soon, later = to_datetime(now_ms + 2 * HOUR_MS), to_datetime(now_ms + 3 * DAY_MS)
    by_plan = [
        Window("5h", minutes=300, used_percent=86, resets_at=soon),
        Window("7d", minutes=10_080, used_percent=41, resets_at=later),
    ]
    by_rate = [Window("requests", 4_000, 3_890), Window("tokens", 2_000_000, 1_310_000)]
    snapshots = [
        Snapshot(upstream="claude-plan", observed_at=now, plan="max", windows=by_plan),
        Snapshot(upstream="anthropic-main", observed_at=now, windows=by_rate),
    ]
    add_snapshots(db, SERVICE, Snapshots(snapshots), now_ms)

"""The routes that store events, and tell their senders what has not come."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from msgspec import Meta, Raw, Struct

from meterbook.books.admin.caps import handing_over
from meterbook.core.events.batch import BATCH_EVENTS_MAX, Receipt, split_batch
from meterbook.core.events.event import UsageEvent
from meterbook.core.scope import SENDERS
from meterbook.ingest.collector import completeness
from meterbook.ingest.collector.control import ControlEvent, ingest_control_events
from meterbook.ingest.collector.ingest import check_backlog, ingest
from meterbook.ops.importing import history
from meterbook.server.api.inputs import InOrg
from meterbook.server.api.node import Context
from meterbook.server.api.routing import Router

router = Router("collector")
_SIZE = Meta(min_length=1, max_length=BATCH_EVENTS_MAX)


class UsageBatch(Struct):
    events: Annotated[list[UsageEvent], _SIZE]
    allocated_seq: Annotated[int, Meta(ge=0)] | None = None


class ControlBatch(Struct):
    events: Annotated[list[ControlEvent], _SIZE]


@router.route("POST", "/v1/usage-events:batch", *SENDERS, documented_body=UsageBatch)
def send_usage_events(context: Context, body: bytes) -> Receipt:
    """Store usage events. The answer comes after the commit; a bad event fails only itself."""
    return store_events(context, *split_batch(body))


def store_events(
    context: Context, events: Sequence[bytes | Raw], allocated_seq: int = 0
) -> Receipt:
    check_backlog(context.db, context.node.settings.backlog_max)
    receipt = ingest(context.db, context.scope, events, context.now_ms, allocated_seq)
    if receipt.accepted and (projector := context.node.workers.get("projector")):
        projector.wake()
    return receipt


@router.route("POST", "/v1/control-events:batch", "admin", documented_body=ControlBatch)
def send_control_events(context: Context, body: bytes) -> Receipt:
    """Store control events, which say who owned a key and from when."""
    around = partial(handing_over, context.scope, context.now_ms)
    return ingest_control_events(context.db, context.scope, split_batch(body).events, around)


@router.route("GET", "/v1/diagnostics/completeness", *SENDERS)
def get_completeness(context: Context, params: InOrg) -> completeness.Completeness:
    """Each sender that numbers its events, and whether any is missing."""
    return completeness.completeness(context.db, context.scope, params.org_id, context.now_ms)


@router.route("GET", "/v1/diagnostics/gaps", *SENDERS)
def get_gaps(context: Context, params: completeness.GapsRequest) -> completeness.Gaps:
    """The numbers that have not come from one sender."""
    return completeness.gaps(context.db, context.scope, params)


@router.route("POST", "/v1/diagnostics/confirm-lost", *SENDERS)
def confirm_lost(context: Context, body: completeness.LossReport) -> completeness.LossConfirmed:
    """Record that missing numbers will never come."""
    return completeness.confirm_lost(context.db, context.scope, body)


@router.route("POST", "/v1/diagnostics/stream-switch", *SENDERS)
def switch_stream(context: Context, body: completeness.StreamSwitch) -> completeness.StreamSwitched:
    """Stop looking for the numbers up to `floor_seq`, which went to another collector."""
    return completeness.switch_stream(context.db, context.scope, body)


@router.route("POST", "/v1/imports/describe", "admin", "ingest")
def describe_import(context: Context, body: history.Description) -> history.Findings:
    """For `meterbook import --to`: keep an import's summary, and say what it may repeat."""
    return history.describe_import(context.db, context.scope, body)

"""The routes that store events."""

from typing import Annotated

from msgspec import Meta, Struct

from meterbook.api.node import Call
from meterbook.api.routing import Router
from meterbook.collector.backlog import check_backlog
from meterbook.collector.control import ControlEvent, ingest_control_events
from meterbook.collector.ingest import ingest
from meterbook.events.batch import BATCH_EVENTS_MAX, Receipt, split_batch
from meterbook.events.event import UsageEvent

router = Router("collector")
_SIZE = Meta(min_length=1, max_length=BATCH_EVENTS_MAX)


class UsageBatch(Struct):
    events: Annotated[list[UsageEvent], _SIZE]


class ControlBatch(Struct):
    events: Annotated[list[ControlEvent], _SIZE]


@router.route("POST", "/v1/usage-events:batch", "admin", "ingest", documented_body=UsageBatch)
def send_usage_events(call: Call, body: bytes) -> Receipt:
    """Store usage events. The answer comes after the commit; a bad event fails only itself."""
    events = split_batch(body)
    check_backlog(call.db, call.node.settings.backlog_max)
    receipt = ingest(call.db, call.scope, events, call.now_ms)
    if receipt.accepted and (projector := call.node.workers.get("projector")):
        projector.wake()
    return receipt


@router.route("POST", "/v1/control-events:batch", "admin", documented_body=ControlBatch)
def send_control_events(call: Call, body: bytes) -> Receipt:
    """Store control events, which say who owned a key and from when."""
    return ingest_control_events(call.db, call.scope, split_batch(body))

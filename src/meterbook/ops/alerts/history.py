"""Stores each alert once, with a delivery for each of its channels, and lists them."""

import secrets
from collections.abc import Iterable
from datetime import datetime
from hashlib import sha256
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import select

from meterbook.core.errors import NotFound
from meterbook.core.paging import Page, Paging
from meterbook.core.provider_ids import endpoint_for
from meterbook.core.scope import Scope
from meterbook.core.text import Name
from meterbook.core.times import to_datetime
from meterbook.ops.alerts.channels import Channel, channels_of
from meterbook.ops.alerts.messages import AlertType, Data, sample_of, sentence_of
from meterbook.ops.alerts.sending import Alert, send_alert
from meterbook.storage.database import Database
from meterbook.storage.installation import read_installation
from meterbook.storage.schema import alerts, deliveries
from meterbook.storage.transaction import Transaction

Occasion = tuple[object, ...]
_ENDPOINTS = ("/", "v1", "http://", "https://")


class Finding(NamedTuple):
    """Findings of one type with the same `occasion` are one alert."""

    type: AlertType
    occasion: Occasion
    data: Data
    channels: list[str] | None = None


class Delivery(Struct):
    channel_id: str
    state: Literal["waiting", "delivered", "failed"]
    tries: int
    problem: str | None


class AlertTrial(Struct, forbid_unknown_fields=True):
    org_id: Name | None = None
    type: AlertType = "budget.threshold"


class AlertItem(Struct):
    id: str
    type: AlertType
    created_at: datetime
    message: str
    data: Data
    deliveries: list[Delivery]


def stored_alerts(
    tx: Transaction, org_id: str, kind: AlertType, occasions: Iterable[Occasion]
) -> dict[Occasion, Alert]:
    """For those of the occasions that have been alerted for."""
    ids = {_id_of(org_id, kind, occasion): occasion for occasion in occasions}
    rows = tx.rows(select(alerts).where(tx.one_of(alerts.c.alert_id, ids))) if ids else ()
    return {
        ids[row.alert_id]: Alert(
            row.alert_id, kind, msgspec.json.decode(row.data_json), row.created_ms
        )
        for row in rows
    }


def store_findings(db: Database, org_id: str, findings: Iterable[Finding], now_ms: int) -> None:
    if not (new := {_id_of(org_id, f.type, f.occasion): f for f in findings}):
        return
    with db.read() as tx:
        known = set(tx.values(select(alerts.c.alert_id).where(tx.one_of(alerts.c.alert_id, new))))
    if known == new.keys():
        return
    with db.write() as tx:
        channels = channels_of(tx, org_id)
        for alert_id, finding in new.items():
            if alert_id not in known and (
                number := _insert(tx, org_id, Alert(alert_id, finding.type, finding.data, now_ms))
            ):
                wanted = (n for n, channel in channels.items() if _is_for(finding, n, channel))
                tx.insert(
                    deliveries, [(number, name, org_id, "waiting", "", 0, 0, 0) for name in wanted]
                )


def send_sample(
    db: Database, scope: Scope, channel_id: str, sample: AlertTrial, now_ms: int
) -> Delivery:
    org_id, kind = scope.administered(sample.org_id), sample.type
    with db.read() as tx:
        channel, currency = channels_of(tx, org_id).get(channel_id), read_installation(tx).currency
    if channel is None:
        raise NotFound("id: there is no such channel")
    alert = Alert(
        f"alert_{secrets.token_hex(12)}", kind, {"org_id": org_id, **sample_of(kind)}, now_ms
    )
    problem = send_alert(channel, alert, currency, now_ms)
    delivery = Delivery(channel_id, "failed" if problem else "delivered", 1, problem or None)
    with db.write() as tx:
        number = _insert(tx, org_id, alert)
        tx.insert(deliveries, [(number, channel_id, org_id, delivery.state, problem, 1, now_ms, 0)])
    return delivery


def list_alerts(db: Database, scope: Scope, org_id: str | None, paging: Paging) -> Page[AlertItem]:
    listed = (
        select(alerts)
        .where(alerts.c.org_id == scope.viewed(org_id))
        .order_by(alerts.c.alert_no.desc())
    )
    if after := paging.after(tuple[int]):
        listed = listed.where(alerts.c.alert_no < after[0])
    with db.read() as tx:
        rows, cursor = paging.take(
            tx.rows(listed.limit(paging.limit + 1)), lambda row: (row.alert_no,)
        )
        items, currency = dict[int, AlertItem](), read_installation(tx).currency
        for row in rows:
            data = msgspec.json.decode(row.data_json)
            if str(data.get("value")).startswith(_ENDPOINTS):  # of a budget for each endpoint
                data["value"] = endpoint_for(scope, data["value"])
            message = sentence_of(row.type, data, currency)
            items[row.alert_no] = AlertItem(
                row.alert_id, row.type, to_datetime(row.created_ms), message, data, []
            )
        for row in tx.rows(
            select(deliveries).where(tx.one_of(deliveries.c.alert_no, items)).order_by("channel_id")
        ):
            items[row.alert_no].deliveries.append(
                Delivery(row.channel_id, row.state, row.tries, row.problem or None)
            )
    return Page(list(items.values()), cursor)


def _id_of(org_id: str, kind: AlertType, occasion: Occasion) -> str:
    digest = sha256(msgspec.json.encode((org_id, kind, occasion)))
    return f"alert_{digest.hexdigest()[:24]}"


def _is_for(finding: Finding, name: str, channel: Channel) -> bool:
    if finding.channels is not None:
        return name in finding.channels
    return channel.alerts is None or finding.type in channel.alerts


def _insert(tx: Transaction, org_id: str, alert: Alert) -> int | None:
    """Its number, or None if another node has just stored it."""
    (number,) = tx.next_ids(alerts, 1)
    data = msgspec.json.encode({"org_id": org_id, **alert.data}).decode()
    row = (number, org_id, alert.id, alert.type, data, alert.created_ms)
    return number if tx.insert_new(alerts, [row], ["alert_id"]) else None

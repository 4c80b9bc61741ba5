"""Sends one alert to one channel: a signed webhook, or a message through Apprise."""

import base64
import hmac
from typing import NamedTuple

import msgspec

from meterbook.core.errors import Unavailable
from meterbook.core.system.fetching import fetch
from meterbook.core.times import SECOND_MS, to_datetime
from meterbook.ops.alerts.channels import Channel, apprise_for, signing_key
from meterbook.ops.alerts.messages import AlertType, Data, sentence_of

_TIMEOUT_SECONDS = 10


class Alert(NamedTuple):
    id: str
    type: AlertType
    data: Data
    created_ms: int


def send_alert(channel: Channel, alert: Alert, currency: str, now_ms: int) -> str:
    """Return what went wrong, or nothing. That never quotes the address."""
    try:
        if channel.webhook:
            return _call_webhook(channel, alert, now_ms)
        text, service = (
            sentence_of(alert.type, alert.data, currency),
            apprise_for(channel.apprise or ""),
        )
        import apprise

        is_sent = apprise.Apprise(service).notify(text, "Meterbook", body_format="text")
        return "" if is_sent else "the service did not take the message"
    except Unavailable:
        return "the address cannot be reached"
    except Exception as error:
        return f"sending failed: {type(error).__name__}"


def _call_webhook(channel: Channel, alert: Alert, now_ms: int) -> str:
    body = msgspec.json.encode(
        {"type": alert.type, "timestamp": to_datetime(alert.created_ms), "data": alert.data}
    )
    seconds = now_ms // SECOND_MS
    signature = hmac.digest(
        signing_key(channel.secret or ""), f"{alert.id}.{seconds}.".encode() + body, "sha256"
    )
    headers = {
        "webhook-id": alert.id,
        "webhook-timestamp": str(seconds),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    status = fetch(channel.webhook or "", headers, body, _TIMEOUT_SECONDS).status
    return "" if 200 <= status < 300 else f"it answered {status}"

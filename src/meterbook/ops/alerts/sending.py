"""Sends one alert to one channel: a signed webhook, or a message through Apprise."""

from typing import NamedTuple

import msgspec
from standardwebhooks import Webhook

from meterbook.core.errors import Unavailable
from meterbook.core.times import SECOND_MS, to_datetime
from meterbook.ops.alerts.channels import Channel, apprise_for
from meterbook.ops.alerts.messages import AlertType, Data, sentence_of
from meterbook.transport.fetching import fetch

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
            at = to_datetime(alert.created_ms)
            body = msgspec.json.encode({"type": alert.type, "timestamp": at, "data": alert.data})
            return call_webhook(channel, alert.id, body, now_ms)
        text = sentence_of(alert.type, alert.data, currency)
        service = apprise_for(channel.apprise or "")
        import apprise

        is_sent = apprise.Apprise(service).notify(text, "Meterbook", body_format="text")
        return "" if is_sent else "the service did not take the message"
    except Unavailable:
        return "the address cannot be reached"
    except Exception as error:
        return f"sending failed: {type(error).__name__}"


def call_webhook(channel: Channel, alert_id: str, body: bytes, now_ms: int) -> str:
    signer = Webhook(channel.secret or "")
    headers = {
        "webhook-id": alert_id,
        "webhook-timestamp": str(now_ms // SECOND_MS),
        "webhook-signature": signer.sign(alert_id, to_datetime(now_ms), body),
    }
    status = fetch(channel.webhook or "", headers, body, _TIMEOUT_SECONDS).status
    return "" if 200 <= status < 300 else f"it answered {status}"

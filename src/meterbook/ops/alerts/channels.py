"""Where an org's alerts go. An address can hold a secret, so only its host is ever shown."""

import base64
import logging
import re
import secrets
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace
from sqlalchemy import ColumnElement, delete, func, select, update

from meterbook.books.admin.budgets import check_id
from meterbook.core.errors import BadInput, NotFound
from meterbook.core.paging import Page, Paging
from meterbook.core.scope import Scope
from meterbook.core.text import Name, check_name
from meterbook.core.times import to_datetime_or_none
from meterbook.ops.alerts.messages import AlertType
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.schema import channels, deliveries
from meterbook.storage.transaction import Transaction

SECRET_PREFIX = "whsec_"
_Address = Annotated[str, Meta(min_length=1, max_length=2_000)]


class Channel(Struct, kw_only=True, forbid_unknown_fields=True):
    """It has `webhook` or `apprise`. Without `alerts`, it gets every kind."""

    webhook: _Address | None = None
    secret: Annotated[str, Meta(max_length=500)] | None = None
    apprise: _Address | None = None
    alerts: list[AlertType] | None = None


class ChannelRequest(Channel, kw_only=True):
    org_id: Name | None = None


class NewChannel(Struct, omit_defaults=True):
    """If a webhook was given no secret, one is made, and shown this once."""

    id: str
    secret: str | None = None


class ChannelItem(Struct):
    """`problem` is that of the last try, if it failed."""

    id: str
    kind: Literal["webhook", "apprise"]
    where: str
    alerts: list[AlertType] | None
    waiting: int
    last_tried_at: datetime | None
    problem: str | None


def set_channel(db: Database, scope: Scope, channel_id: str, request: ChannelRequest) -> NewChannel:
    """Only the service role may, since the server will call that address.

    A request that has only `alerts` keeps the channel's address and secret.
    """
    scope.require()
    org_id, made = scope.org(request.org_id), None
    check_id(channel_id)
    if request.alerts is not None and not (request.webhook or request.apprise or request.secret):
        with db.read() as tx:
            old = channels_of(tx, org_id).get(channel_id, request)
        request = replace(request, webhook=old.webhook, secret=old.secret, apprise=old.apprise)
    _check(request)
    if request.webhook and not request.secret:
        made = SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
    channel = Channel(
        webhook=request.webhook,
        secret=request.secret or made,
        apprise=request.apprise,
        alerts=request.alerts,
    )
    with db.write() as tx:
        tx.replace(channels, [(org_id, channel_id, msgspec.json.encode(channel).decode())])
        tx.execute(update(deliveries).where(*_waiting_for(org_id, channel_id)).values(next_ms=0))
        record_change(tx, scope, org_id, "channel.set", channel_id, where=_where(channel))
    return NewChannel(channel_id, made)


def remove_channel(db: Database, scope: Scope, org_id: str | None, channel_id: str) -> None:
    scope.require()
    org_id = scope.org(org_id)
    own = (channels.c.org_id == org_id, channels.c.channel_id == check_name("id", channel_id))
    with db.write() as tx:
        if not tx.execute(delete(channels).where(*own)):
            raise NotFound("id: there is no such channel")
        given_up = {"state": "failed", "problem": "the channel was removed"}
        tx.execute(update(deliveries).where(*_waiting_for(org_id, channel_id)).values(given_up))
        record_change(tx, scope, org_id, "channel.remove", channel_id)


def list_channels(
    db: Database, scope: Scope, org_id: str | None, paging: Paging
) -> Page[ChannelItem]:
    org_id, items = scope.administered(org_id), []
    with db.read() as tx:
        ids, cursor = paging.take_ids(stored := channels_of(tx, org_id))
        for name in ids:
            channel = stored[name]
            own = select(deliveries).where(
                deliveries.c.org_id == org_id, deliveries.c.channel_id == name
            )
            last = tx.row(own.order_by(deliveries.c.tried_ms.desc()).limit(1))
            waiting = tx.value(select(func.count()).where(*_waiting_for(org_id, name)))
            tried = to_datetime_or_none((last and last.tried_ms) or None)
            kind: Literal["webhook", "apprise"] = "webhook" if channel.webhook else "apprise"
            problem, where = (last and last.problem) or None, _where(channel)
            items.append(ChannelItem(name, kind, where, channel.alerts, waiting, tried, problem))
    return Page(items, cursor)


def channels_of(tx: Transaction, org_id: str) -> dict[str, Channel]:
    rows = tx.rows(select(channels).where(channels.c.org_id == org_id))
    return {row.channel_id: msgspec.json.decode(row.channel_json, type=Channel) for row in rows}


def _waiting_for(org_id: str, channel_id: str) -> list[ColumnElement[bool]]:
    stored = deliveries.c
    return [stored.state == "waiting", stored.org_id == org_id, stored.channel_id == channel_id]


def _where(channel: Channel) -> str:
    """In Apprise's addresses even the host can be a token."""
    return (
        urlsplit(channel.webhook).hostname or ""
        if channel.webhook
        else str(channel.apprise).partition(":")[0]
    )


def _check(channel: Channel) -> None:
    if channel.alerts == []:
        raise BadInput("alerts: must name at least one kind; leave it out for all of them")
    if (channel.webhook is None) == (channel.apprise is None):
        raise BadInput("webhook, apprise: give one of them")
    if channel.apprise:
        if channel.secret or not apprise_for(channel.apprise):
            raise BadInput(
                "apprise: must be an address that Apprise knows, with no `secret` beside it"
            )
        return
    try:
        parts = urlsplit(address := channel.webhook or "")
        is_sound = (
            parts.scheme in ("http", "https")
            and parts.hostname
            and parts.port != 0
            and not parts.username
        )
    except ValueError:
        is_sound = False
    if not (is_sound and re.fullmatch("[!-~]+", address)):
        raise BadInput("webhook: must be an http or https URL that names no user")
    if channel.secret is not None and not re.fullmatch(
        f"{SECRET_PREFIX}(?:[A-Za-z0-9+/]{{4}})+(?:[A-Za-z0-9+/]{{2,3}}=*)?", channel.secret
    ):
        raise BadInput(f"secret: must be {SECRET_PREFIX} and then base64")


def apprise_for(address: str) -> Any:
    """None if Apprise cannot use the address. Its own log would quote it, so that is silenced."""
    import apprise

    logging.getLogger("apprise").disabled = True
    asset = apprise.AppriseAsset(app_id="Meterbook", app_desc="Meterbook", async_mode=False)
    with suppress(ValueError, TypeError):
        return apprise.Apprise.instantiate(address, asset=asset)
    return None

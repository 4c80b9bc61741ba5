"""Stores control events: who owned a key, and from when."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import msgspec
from msgspec import Raw, Struct

from meterbook.core.errors import BadInput, Forbidden
from meterbook.core.events.batch import Receipt
from meterbook.core.events.decoding import check_depth, explain
from meterbook.core.scope import SERVICE, Scope
from meterbook.core.text import Id, Name, check_name, redact
from meterbook.core.times import parse_time
from meterbook.storage.database import Database
from meterbook.storage.erasures import anonymous_ids, has_erasures
from meterbook.storage.schema import control_events
from meterbook.storage.transaction import Row, Transaction


class ControlEvent(Struct, kw_only=True):
    """`account_id` is the key's owner. Fields not named here are kept in the raw copy."""

    event_id: Id
    org_id: Id
    virtual_key_id: Id
    change_type: Id
    effective_from: int | str
    effective_to: int | str | None = None
    account_id: Name | None = None
    seat_id: Name | None = None
    binding_id: Name | None = None
    credential_id: Name | None = None
    provider_id: Name | None = None
    virtual_key_revision: Name | int | None = None


_decode = msgspec.json.Decoder(ControlEvent).decode
_COLUMNS = control_events.columns.keys()[1:-1]
_ORG, _KEY, _ACCOUNT = map(_COLUMNS.index, ("org_id", "virtual_key_id", "account_id"))


def ingest_control_events(
    db: Database,
    scope: Scope,
    raws: Sequence[bytes | Raw],
    around: Callable[[Transaction, set[tuple[str, str]]], AbstractContextManager[object]] = (
        lambda *_: nullcontext()
    ),
) -> Receipt:
    """They are stored within `around`, which is given the org and the id of each key named."""
    scope.require("admin")
    receipt, rows = Receipt(), []
    for index, raw in enumerate(raws):
        try:
            rows.append(_row(scope, raw))
        except (BadInput, Forbidden) as error:
            receipt.reject(index, error)
    keys = {(str(row[_ORG]), str(row[_KEY])) for row in rows}
    with db.write() as tx, around(tx, keys):
        kept = [row for row in rows if not _is_erased(tx, row)] if has_erasures(tx) else rows
        receipt.accepted = _store(tx, kept)
    receipt.duplicated = len(rows) - receipt.accepted
    return receipt


def store_control_event(tx: Transaction, raw: bytes) -> None:
    _store(tx, [_row(SERVICE, raw)])


def _is_erased(tx: Transaction, row: Row) -> bool:
    """One about an erased person counts as a duplicate, so that it brings no name back."""
    kind, id_ = ("account", row[_ACCOUNT]) if row[_ACCOUNT] else ("key", row[_KEY])
    return bool(anonymous_ids(tx, str(row[_ORG]), [str(id_)], kind))


def _store(tx: Transaction, rows: list[Row]) -> int:
    ids = tx.next_ids(control_events, len(rows))
    numbered = [(number, *row) for number, row in zip(ids, rows, strict=True)]
    return tx.insert_new(control_events, numbered, ("org_id", "event_id"))


def _row(scope: Scope, raw: bytes | Raw) -> Row:
    check_depth(raw)
    try:
        copy, event = str(raw, "utf-8"), _decode(raw)
    except UnicodeDecodeError:
        raise BadInput("the event is not UTF-8") from None
    except msgspec.DecodeError as error:
        raise BadInput(explain(error)) from None
    scope.org(event.org_id)
    from_ms = parse_time("effective_from", event.effective_from)
    to_ms = parse_time("effective_to", event.effective_to) if event.effective_to else None
    if to_ms is not None and to_ms < from_ms:
        raise BadInput("effective_to: is before effective_from")
    values: dict[str, object] = {"effective_from": from_ms, "effective_to": to_ms}
    for name in _COLUMNS:
        given = getattr(event, name)
        values.setdefault(name, check_name(name, "" if given is None else str(given)))
    return (*(values[name] for name in _COLUMNS), redact(copy))

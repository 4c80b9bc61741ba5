"""Loads the control events of the keys that a page of work uses."""

from collections.abc import Collection

from sqlalchemy import select

from meterbook.core.ownership import Claim, Control
from meterbook.storage.schema import control_events
from meterbook.storage.transaction import Transaction

# By org and key, in the order stored.
Controls = dict[tuple[str, str], list[Control]]

_KEY = (control_events.c.org_id, control_events.c.virtual_key_id)
_COLUMNS = [control_events.c[name] for name in (*Control._fields[:-1], *Claim._fields)]


def load_controls(tx: Transaction, keys: Collection[tuple[str, str]]) -> Controls:
    statement = select(*_KEY, *_COLUMNS).where(tx.among(_KEY, keys))
    found: Controls = {}
    for row in tx.rows(statement.order_by(control_events.c.control_no)):
        found.setdefault(row[:2], []).append(Control._make((*row[2:6], Claim._make(row[6:]))))
    return found

"""Counts, by name, what senders sent and the books did not take."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct
from sqlalchemy import func, select

from meterbook.core.times import to_datetime
from meterbook.storage.overflow import OTHER
from meterbook.storage.schema import unread
from meterbook.storage.transaction import Transaction

# A count in a reply's usage that no reader knows; an event's field in an unexpected shape; a span
# that has usage but is not a model call.
Kind = Literal["usage_field", "event_field", "span"]

_NAMES_MAX = 200


class Unread(NamedTuple):
    org_id: str
    kind: Kind
    name: str


class UnreadItem(Struct):
    kind: Kind
    name: str
    count: int
    last_seen_at: datetime


def count_unread(tx: Transaction, counts: Mapping[Unread, int], now_ms: int) -> None:
    """Past a limit on the names in an org, new ones are counted together."""
    if not counts:
        return
    of_orgs = tx.one_of(unread.c.org_id, {each.org_id for each in counts})
    known = set(map(Unread._make, tx.rows(select(*unread.primary_key.columns).where(of_orgs))))
    sizes, totals = Counter(each.org_id for each in known), Counter[Unread]()
    for each, count in counts.items():
        sizes[each.org_id] += each not in known
        has_room = each in known or sizes[each.org_id] <= _NAMES_MAX
        totals[each if has_room else each._replace(name=OTHER)] += count
    rows = [(*each, count, now_ms) for each, count in totals.items()]
    tx.accumulate(unread, rows, ["count"], ["last_seen_ms"])


def list_unread(tx: Transaction, org_id: str | None) -> list[UnreadItem]:
    """The commonest first. With no org, they are added up over all orgs."""
    by, total = (unread.c.kind, unread.c.name), func.sum(unread.c["count"])
    found = select(*by, total, func.max(unread.c.last_seen_ms)).group_by(*by)
    found = found.where(unread.c.org_id == org_id) if org_id else found
    rows = tx.rows(found.order_by(total.desc(), *by).limit(_NAMES_MAX))
    return [UnreadItem(kind, name, int(count), to_datetime(at)) for kind, name, count, at in rows]

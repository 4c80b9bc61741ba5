"""How far the books have come in each proxy's numbered events."""

from collections.abc import Collection, Iterable

from sqlalchemy import select

from meterbook.core.events.event import UsageEvent
from meterbook.storage.schema import proxy_streams
from meterbook.storage.transaction import Transaction


def note_projected(tx: Transaction, events: Iterable[UsageEvent]) -> None:
    last: dict[tuple[str, str], int] = {}
    for event in events:
        if event.source_seq and event.source_id and event.source_id.startswith("proxy@"):
            stream = event.org_id, event.source_id
            last[stream] = max(event.source_seq, last.get(stream, 0))
    tx.accumulate(
        proxy_streams, [(*stream, n) for stream, n in last.items()], [], ["projected_seq"]
    )


def projected_through(tx: Transaction, org_id: str, source_ids: Collection[str]) -> dict[str, int]:
    stored = proxy_streams.c
    wanted = (stored.org_id == org_id, tx.one_of(stored.source_id, source_ids))
    return dict(map(tuple, tx.rows(select(stored.source_id, stored.projected_seq).where(*wanted))))

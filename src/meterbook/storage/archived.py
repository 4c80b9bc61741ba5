"""Which files the database names."""

from sqlalchemy import select

from meterbook.storage.files import StoredFile
from meterbook.storage.schema import raw_archives, segments
from meterbook.storage.transaction import Transaction


def stored_files(tx: Transaction, only_copies: bool = False) -> list[StoredFile]:
    """With `only_copies`, those of raw events, which have left the database."""
    of_log, of_events = (
        select(*(t.c[n] for n in StoredFile._fields)) for t in (segments, raw_archives)
    )
    wanted = of_events if only_copies else of_log.union_all(of_events)
    return [StoredFile(*row) for row in tx.rows(wanted)]

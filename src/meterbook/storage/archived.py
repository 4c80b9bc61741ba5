"""Which files the database names."""

from sqlalchemy import select

from meterbook.storage.files import StoredFile
from meterbook.storage.schema import raw_archives, segments
from meterbook.storage.transaction import Transaction

_OF_LOG, _OF_EVENTS = (
    select(*(table.c[name] for name in StoredFile._fields)) for table in (segments, raw_archives)
)


def stored_files(tx: Transaction, only_copies: bool = False) -> list[StoredFile]:
    """With `only_copies`, those of raw events, which have left the database."""
    wanted = _OF_EVENTS if only_copies else _OF_LOG.union_all(_OF_EVENTS)
    return [StoredFile(*row) for row in tx.rows(wanted)]


def sealed_files(tx: Transaction) -> list[StoredFile]:
    """The segments of the log, which can be written again."""
    return [StoredFile(*row) for row in tx.rows(_OF_LOG)]

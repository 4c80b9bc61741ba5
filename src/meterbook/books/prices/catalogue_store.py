"""Keeps a newer catalogue in the books, so that every node prices by the same one."""

import threading
from hashlib import sha256

from sqlalchemy import select, update

from meterbook.books.prices.catalogue_update import CatalogueUpdate
from meterbook.core.errors import BadInput, Conflict, Unavailable
from meterbook.core.prices.catalogue import Catalogue, bundled_catalogue
from meterbook.core.prices.catalogue_file import (
    added_to,
    is_older,
    is_whole,
    model_ids,
    read_catalogue,
    set_apart,
    with_bundled,
)
from meterbook.core.scope import Scope
from meterbook.core.text import decode_text
from meterbook.core.times import to_datetime
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.installation import (
    Installation,
    change_installation,
    read_installation,
)
from meterbook.storage.log.head import lock_head
from meterbook.storage.schema import catalogues
from meterbook.storage.transaction import Transaction

BYTES_MAX = 32 * 2**20
_TIMEOUT_SECONDS = 20
_NAMED_MAX = 50

_loading = threading.Lock()
_loaded: dict[str, Catalogue] = {}


def catalogue_of(tx: Transaction, books: Installation) -> Catalogue:
    """A process reads the stored catalogue once."""
    digest, bundled = books.catalogue_sha256, bundled_catalogue()
    if not digest:
        return bundled
    with _loading:
        if digest not in _loaded:
            row = tx.row(select(catalogues).where(catalogues.c.sha256 == digest))
            _loaded.clear()
            _loaded[digest] = with_bundled(row.content, _name(digest, row.stored_ms))
        return _loaded[digest]


def store_catalogue(db: Database, scope: Scope, content: bytes, now_ms: int) -> CatalogueUpdate:
    """Add a file to those that are stored. One that is bad or older changes nothing."""
    scope.require()
    if len(content) > BYTES_MAX:
        raise BadInput(f"the catalogue is larger than {BYTES_MAX // 2**20} MiB")
    text, file_digest = decode_text(content, "the catalogue"), sha256(content).hexdigest()
    with db.read() as tx:
        candidate = read_catalogue(text, "", catalogue_of(tx, read_installation(tx)))
    with db.write() as tx:
        # Under the log's lock, each page of the projector comes wholly before this or after.
        lock_head(tx)
        books = read_installation(tx)
        current, digest = catalogue_of(tx, books), books.catalogue_sha256
        stored = tx.value(select(catalogues.c.content).where(catalogues.c.sha256 == digest)) or ""
        if merged := added_to(stored, text, is_whole(candidate)):
            was_taken = tx.row(select(catalogues).where(catalogues.c.sha256 == file_digest))
            if is_older(candidate, current, set_apart(stored)) or (
                was_taken and is_whole(candidate)
            ):
                raise Conflict(f"that catalogue is older than the one in use, {current.name}")
            digest = sha256(merged.encode()).hexdigest()
            tx.execute(update(catalogues).values(content=""))
            rows = {file_digest: "", digest: merged}.items()
            tx.replace(catalogues, [(*row, now_ms, now_ms) for row in rows])
            change_installation(tx, catalogue_sha256=digest)
            record_change(tx, scope, "", "price.update", _name(digest, now_ms))
        tx.execute(
            update(catalogues).where(catalogues.c.sha256 == digest).values(checked_ms=now_ms)
        )
    added = sorted(model_ids(candidate) - model_ids(current))
    return CatalogueUpdate(
        changed=bool(merged),
        version=_name(digest, now_ms) if merged else current.name,
        model_count=len(model_ids(candidate) | model_ids(current)),
        new_model_count=len(added),
        new_models=["/".join(each) for each in added[:_NAMED_MAX]],
        checked_at=to_datetime(now_ms),
    )


def download(url: str) -> bytes:
    from meterbook.transport.fetching import fetch

    try:
        status, content = fetch(url, {}, seconds=_TIMEOUT_SECONDS, redirects=10)
        if status != 200:
            raise Unavailable(f"its host answered {status}")
    except Unavailable as error:
        raise Conflict(f"the catalogue could not be fetched: {error}") from None
    return content


def _name(digest: str, stored_ms: int) -> str:
    return f"genai-prices of {to_datetime(stored_ms).date()} ({digest[:8]})"

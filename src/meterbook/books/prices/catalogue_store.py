"""Keeps a newer catalogue in the books, so that every node prices by the same one."""

import threading
from hashlib import sha256

from sqlalchemy import select, update

from meterbook.books.prices.catalogue_update import CatalogueUpdate
from meterbook.core.errors import BadInput, Conflict, Unavailable
from meterbook.core.prices.catalogue import Catalogue, bundled_catalogue
from meterbook.core.prices.catalogue_file import (
    is_older,
    model_ids,
    read_catalogue,
    with_bundled,
)
from meterbook.core.scope import Scope
from meterbook.core.system.fetching import fetch
from meterbook.core.text import decode_text
from meterbook.core.times import to_datetime
from meterbook.storage.audit import record_change
from meterbook.storage.database import Database
from meterbook.storage.installation import Installation, read_installation
from meterbook.storage.log.head import lock_head
from meterbook.storage.schema import catalogues, installation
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
    """A file that is bad, or older than the catalogue in use, is refused and changes nothing."""
    scope.require()
    if len(content) > BYTES_MAX:
        raise BadInput(f"the catalogue is larger than {BYTES_MAX // 2**20} MiB")
    text, digest = decode_text(content, "the catalogue"), sha256(content).hexdigest()
    candidate, this = read_catalogue(text, _name(digest, now_ms)), catalogues.c.sha256 == digest
    with db.write() as tx:
        # Under the log's lock, each page of the projector comes wholly before this or after.
        lock_head(tx)
        books = read_installation(tx)
        current, is_new = catalogue_of(tx, books), digest != books.catalogue_sha256
        if is_new and (is_older(candidate, current) or tx.row(select(catalogues).where(this))):
            raise Conflict(f"that catalogue is older than the one in use, {current.name}")
        if is_new:
            tx.execute(update(catalogues).values(content=""))
            tx.insert(catalogues, [(digest, text, now_ms, now_ms)])
            tx.execute(update(installation).values(catalogue_sha256=digest))
            record_change(tx, scope, "", "price.update", candidate.name)
        tx.execute(update(catalogues).where(this).values(checked_ms=now_ms))
    added = sorted(model_ids(candidate) - model_ids(current))
    return CatalogueUpdate(
        changed=is_new,
        version=candidate.name if is_new else current.name,
        model_count=len(model_ids(candidate) | model_ids(bundled_catalogue())),
        new_model_count=len(added),
        new_models=["/".join(each) for each in added[:_NAMED_MAX]],
        checked_at=to_datetime(now_ms),
    )


def download(url: str) -> bytes:
    try:
        status, content = fetch(url, {}, seconds=_TIMEOUT_SECONDS, redirects=10)
        if status != 200:
            raise Unavailable(f"its host answered {status}")
    except Unavailable as error:
        raise Conflict(f"the catalogue could not be fetched: {error}") from None
    return content


def _name(digest: str, stored_ms: int) -> str:
    return f"genai-prices of {to_datetime(stored_ms).date()} ({digest[:8]})"

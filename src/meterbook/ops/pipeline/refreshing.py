"""Fetches the price catalogue once a day."""

import logging

from sqlalchemy import func, select

from meterbook.books.prices.catalogue_store import download, store_catalogue
from meterbook.core.errors import BadInput, Conflict
from meterbook.core.scope import Scope
from meterbook.core.times import DAY_MS, HOUR_MS, Clock
from meterbook.ops.pipeline.worker import Worker
from meterbook.storage.database import Database
from meterbook.storage.schema import catalogues

_log = logging.getLogger(__name__)


class Refreshing(Worker):
    def __init__(self, db: Database, clock: Clock, url: str) -> None:
        super().__init__(db, clock)
        self._url = url

    def step(self) -> bool:
        """The time of the last check is in the books, so a restart or another node adds none."""
        if not self._is_due("check", HOUR_MS):
            return False
        with self._db.read() as tx:
            checked_ms = tx.value(select(func.max(catalogues.c.checked_ms))) or 0
        if not 0 <= self._clock() - checked_ms < DAY_MS:
            try:
                result = store_catalogue(
                    self._db,
                    Scope("service", actor="the daily refresh"),
                    download(self._url),
                    self._clock(),
                )
                _log.info("the catalogue was checked", extra={"version": result.version})
            except (BadInput, Conflict) as error:
                _log.warning("the catalogue was not refreshed", extra={"cause": str(error)})
        return False

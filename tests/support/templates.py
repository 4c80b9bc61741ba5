"""Databases that are migrated once and then copied, because migrating takes longer than most tests.

A template holds the schema and no books. So a test still makes its own books, in its own time
zone and currency, as a first start does.
"""

import shutil
from contextlib import closing
from functools import cached_property

from meterbook.core.system.settings import Settings
from meterbook.storage.archive import Archive
from meterbook.storage.database import Database
from meterbook.storage.migrate import migrate


class Templates:
    def __init__(self, folder):
        self._folder = folder
        self._on_postgres = None

    def copy_to_sqlite(self, settings):
        """Does nothing if the file exists."""
        if not settings.sqlite_path.exists():
            settings.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            shutil.copy(self._sqlite_path, settings.sqlite_path)

    def copy_to_postgres(self, server, url):
        """Does nothing if the database has been used."""
        if server.is_unused(url):
            self._on_postgres = self._on_postgres or self._migrated(server.new_database())
            server.replace_with_copy(url, self._on_postgres)

    @cached_property
    def _sqlite_path(self):
        settings = Settings(data=str(self._folder))
        self._migrated(settings.database_url)
        return settings.sqlite_path

    def _migrated(self, url):
        with closing(Database(url, Archive(self._folder))) as db:
            migrate(db)
        return url

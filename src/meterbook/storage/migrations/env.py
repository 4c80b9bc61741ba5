"""Alembic runs this file first, and only then loads the migrations."""

import sys

from alembic import context

from meterbook.storage import types

# Migration 0001 imports the column types from where they were when it was released. A released
# migration is never edited, so this alias makes its import work.
sys.modules["meterbook.db.types"] = types

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()

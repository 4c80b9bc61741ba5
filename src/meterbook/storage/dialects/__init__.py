"""One module for each engine: SQLite, PostgreSQL and DuckDB."""

"""Moves old log lines and raw events out of the database, into Parquet files."""

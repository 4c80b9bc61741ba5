"""A backup is a folder: the books as one SQLite file, their Parquet files, and a manifest."""

"""The databases and the Parquet files. All SQL that is written for one engine is here."""

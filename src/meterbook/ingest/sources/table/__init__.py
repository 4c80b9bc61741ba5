"""Tables of calls: CSV, JSON Lines and Parquet."""

"""Caches of the log's sums, each with its own checkpoint."""

"""Sums the log into rollups, and answers questions from them."""

"""Reads usage from replies as they pass. One reader for each protocol."""

"""Stores each reported event once, before it is acknowledged."""

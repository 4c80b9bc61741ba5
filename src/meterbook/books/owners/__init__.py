"""Whose call it is, and the names and teams of those owners."""

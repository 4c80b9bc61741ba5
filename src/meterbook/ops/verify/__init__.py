"""Checks the invariants of the books."""

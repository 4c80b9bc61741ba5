"""Decides each execution's owner and price, and appends to the ledger and the log."""

"""Decides each call's owner and price, and keeps the ledger."""

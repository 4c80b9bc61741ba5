"""Rates, where they come from, and the ledger's entries."""

"""Budgets, and what a proxy and the server tell each other to keep them."""

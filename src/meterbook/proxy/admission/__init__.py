"""Decides whether a call may go out, by the server's keys and budgets."""

"""Relays calls to LLM providers, and reports each one as a usage event."""

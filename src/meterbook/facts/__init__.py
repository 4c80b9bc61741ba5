"""Executions and the requests they form, as the projector has decided them."""

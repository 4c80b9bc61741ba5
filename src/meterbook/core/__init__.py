"""The types and the arithmetic that every other package shares. Only `system` does any I/O."""

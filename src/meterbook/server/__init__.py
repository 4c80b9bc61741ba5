"""The HTTP routes, and the processes that a running node is made of."""

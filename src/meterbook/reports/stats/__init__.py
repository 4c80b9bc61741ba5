"""One Query in, one answer out, within the caller's Scope. Nothing here can see a price."""

"""One Query in, one answer out, cut to the caller's Scope. Nothing here can see a price."""

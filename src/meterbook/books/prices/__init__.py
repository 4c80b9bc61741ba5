"""Where rates come from: the operator's prices, and then the catalogue."""

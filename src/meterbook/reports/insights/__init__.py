"""What the money bought, why it changed, and where the month is heading."""

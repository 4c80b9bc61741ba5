"""The log of signed deltas. Every statistic is a sum over it."""

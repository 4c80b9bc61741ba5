"""Outside formats, each turned into usage events."""

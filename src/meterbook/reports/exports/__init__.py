"""Lists and breakdowns as files."""

"""Brings the records of a file or of logs into books, here or on another machine."""

"""Providers' bills, from files and from cost APIs. A bill is not usage, and is in no total."""

"""Erases a person from everything that the installation keeps. No total changes."""

"""Benchmarks. Each runs real processes on loopback, and prints what it measured."""

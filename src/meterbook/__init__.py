"""Meterbook. Its public surface is the command line and the HTTP API; every module is private."""

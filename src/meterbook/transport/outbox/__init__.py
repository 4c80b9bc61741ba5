"""Takes events to a collector, through a write-ahead log (WAL) that outlives outages and crashes.

The proxy, the fetcher of CLIProxyAPI's records and `import --to` each have one `Outbox`.
"""

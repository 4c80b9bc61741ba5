"""CLIProxyAPI: its usage records, live or saved, and the database of cpa-usage-keeper."""

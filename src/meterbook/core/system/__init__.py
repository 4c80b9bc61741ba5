"""What every process needs from its machine: settings, logging, sockets and synced files."""

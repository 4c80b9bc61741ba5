"""How bytes get from one process to another: a listening socket, an HTTP client, and the outbox."""

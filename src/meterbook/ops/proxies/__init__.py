"""What the server does for the proxies that follow it."""

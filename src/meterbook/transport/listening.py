"""The socket that a server listens on."""

import os
import socket
from contextlib import suppress

from meterbook.core.errors import Conflict
from meterbook.core.system.settings import Settings, split_address


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "unknown host"
        raise Conflict(f"cannot listen on {host}:{port}: {cause}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket, scheme: str = "http") -> str:
    host, port = listener.getsockname()[:2]
    return url_at(host, port, scheme)


def url_at(host: str, port: int, scheme: str = "http") -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def reachable(url: str) -> str:
    """A browser cannot go to the address that means every interface, so give it loopback."""
    return url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")


def dashboard_url(settings: Settings) -> str:
    """Where people reach the dashboard, as far as a command can know."""
    with suppress(OSError):
        return settings.public_url or settings.address_path.read_text(encoding="utf-8")
    return reachable(url_at(*split_address("listen", settings.listen)))

"""`meterbook up`: runs a node, and a proxy that reports to it."""

import secrets
import socket
import time

from msgspec.structs import replace

from meterbook.core.errors import Conflict
from meterbook.core.system.listening import listen, reachable, url_of
from meterbook.core.system.settings import ROLES, Settings
from meterbook.protocols.registry import PROTOCOLS
from meterbook.proxy.launch import Launch
from meterbook.proxy.routing import Routing
from meterbook.server.processes.supervisor import Supervisor
from meterbook.server.serve import Say, open_node


def up(settings: Settings, say: Say) -> None:
    # A token that is made here is known only to the two processes, and only for this run.
    token = settings.service_token or secrets.token_urlsafe(32)
    config = Launch(replace(settings, service_token=token)).load()
    # Checked here, a fault in the file gives one clear line instead of a child process that dies.
    Routing(config)
    with open_node(replace(settings, roles=list(ROLES))) as server, server.senders:
        server.node.settings = replace(server.node.settings, service_token=token)
        with listen(config.listen.host, config.listen.port) as trial:
            url = reachable(url_of(trial, "https" if config.listen.tls_cert else "http"))
            address = trial.getsockname()[:2]
        of_proxy = replace(server.node.settings, proxy_listen=f"{address[0]}:{address[1]}")
        server.node.proxy_urls = {u.protocol: f"{url}/{u.name}" for u in reversed(config.upstreams)}
        launch = Launch(of_proxy, server.url)
        _wait_for(server.senders.enter_context(Supervisor("proxy", "proxy", launch)), address)
        server.serve_until_stopped(
            say, *instructions(url, server.node.proxy_urls), server.invitation()
        )


def instructions(url: str, bases: dict[str, str]) -> list[str]:
    """How to point each protocol's clients at the first upstream of that protocol."""
    served = [(each, bases[name]) for name, each in PROTOCOLS.items() if name in bases]
    hints = [protocol.sdk_hint.format(url=base) for protocol, base in served]
    hints += [hint.format(url=base) for protocol, base in served for hint in protocol.other_hints]
    heading = [f"The proxy is listening on {url}", "", "Send your calls through it:"]
    return [*heading, *(f"  {hint}" for hint in hints), ""]


def _wait_for(proxy: Supervisor, address: tuple[str, int]) -> None:
    while proxy.is_running():
        try:
            socket.create_connection(address, timeout=1).close()
            return
        except OSError:
            time.sleep(0.02)
    raise Conflict("the proxy could not start; its log is above")

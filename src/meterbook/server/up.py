"""`meterbook up`: runs a node, and a proxy that reports to it."""

import secrets
from types import FrameType

from msgspec.structs import replace

from meterbook.core.system.settings import ROLES, Settings
from meterbook.protocols.registry import PROTOCOLS
from meterbook.proxy.launch import Launch
from meterbook.proxy.routing import Routing
from meterbook.proxy.stopping import Stop
from meterbook.server.processes.proxy_workers import proxy_workers
from meterbook.server.serve import NodeServer, Say, open_node
from meterbook.transport.listening import reachable


def up(settings: Settings, say: Say) -> None:
    # A token that is made here is known only to the two processes, and only for this run.
    token = settings.service_token or secrets.token_urlsafe(32)
    config = Launch(replace(settings, service_token=token)).load()
    # Checked here, a fault in the file gives one clear line instead of a child process that dies.
    routing = Routing(config)
    with open_node(replace(settings, roles=list(ROLES))) as server, server.senders:
        server.node.settings = replace(server.node.settings, service_token=token)
        launch = Launch(server.node.settings, server.url)
        workers = proxy_workers(launch, config, _stop_of(server))
        url = reachable(server.senders.enter_context(workers))
        server.node.proxy_urls = {u.protocol: f"{url}/{u.name}" for u in reversed(config.upstreams)}
        server.node.has_provider_key = routing.serves_issued_keys()
        server.serve_until_stopped(
            say, *instructions(url, server.node.proxy_urls), server.invitation()
        )


def _stop_of(server: NodeServer) -> Stop:
    """Uvicorn takes the signals, also while the server waits for its proxy to end."""
    stop, handle_exit = Stop(), server.handle_exit

    def on_signal(sig: int, frame: FrameType | None) -> None:
        stop.on_signal()
        handle_exit(sig, frame)

    server.handle_exit = on_signal  # type: ignore[method-assign]
    return stop


def instructions(url: str, bases: dict[str, str]) -> list[str]:
    """How to point each protocol's clients at the first upstream of that protocol."""
    served = [(each, bases[name]) for name, each in PROTOCOLS.items() if name in bases]
    hints = [protocol.sdk_hint.format(url=base) for protocol, base in served]
    hints += [hint.format(url=base) for protocol, base in served for hint in protocol.other_hints]
    heading = [f"The proxy is listening on {url}", "", "Send your calls through it:"]
    return [*heading, *(f"  {hint}" for hint in hints), ""]

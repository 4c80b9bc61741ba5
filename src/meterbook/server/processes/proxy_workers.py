"""Starts a proxy's workers on one port, and waits until they listen."""

import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

from msgspec.structs import replace

from meterbook.core.errors import Conflict
from meterbook.proxy.config import Config
from meterbook.proxy.launch import Launch
from meterbook.proxy.stopping import Stop
from meterbook.proxy.workers import Worker, open_shared, read_health
from meterbook.server.processes.supervisor import Supervisor
from meterbook.transport.listening import listen, url_of


@contextmanager
def proxy_workers(launch: Launch, config: Config, stop: Stop) -> Iterator[str]:
    """Gives the proxy's URL. The port stays open while a worker is started again."""
    with ExitStack() as stack:
        sock = stack.enter_context(listen(config.listen.host, config.listen.port))
        url = url_of(sock, "https" if config.listen.tls_cert else "http")
        if config.workers == 1:
            # It opens the port itself, which also works on Windows and with no room for a file.
            address = sock.getsockname()[:2]
            sock.close()
            settings = replace(launch.settings, proxy_listen=f"{address[0]}:{address[1]}")
            only = Supervisor("proxy", "proxy", replace(launch, settings=settings))
            _wait_for(started := [stack.enter_context(only)], lambda: _answers(address))
        else:
            started = _start_several(stack, launch, config.workers, sock.fileno())
        yield url
        # The port must close with its last worker, or calls would wait there unanswered.
        sock.close()
        while any(worker.is_running() for worker in started) and not stop.forced.is_set():
            # It is said again and again, since a worker that is just starting can miss it.
            for worker in started:
                worker.let_end()
            time.sleep(0.02)


def _start_several(stack: ExitStack, launch: Launch, count: int, fd: int) -> list[Supervisor]:
    path = f"{stack.enter_context(tempfile.TemporaryDirectory(prefix='meterbook-'))}/shared.db"
    shared = stack.enter_context(closing(open_shared(path)))
    orders = [replace(launch, worker=Worker(no, count, fd, path)) for no in range(count)]
    started = [stack.enter_context(Supervisor("proxy", "proxy", each, [fd])) for each in orders]
    for worker in started:
        stack.callback(worker.ask_to_stop)
    _wait_for(started, lambda: len(read_health(shared)) == count)
    return started


def _wait_for(workers: list[Supervisor], is_ready: Callable[[], bool]) -> None:
    while not is_ready():
        if not all(worker.is_running() for worker in workers):
            raise Conflict("the proxy could not start; its log is above")
        time.sleep(0.02)


def _answers(address: tuple[str, int]) -> bool:
    try:
        socket.create_connection(address, timeout=1).close()
    except OSError:
        return False
    return True

"""One of the proxy's workers. Under `meterbook up` it is a process even if it is the only one."""

import threading

from meterbook.core.system.json_logging import configure_logging
from meterbook.proxy.launch import Launch
from meterbook.proxy.server import Proxy
from meterbook.server.processes.child import run_child, watch_parent


def main(launch: Launch) -> None:
    configure_logging(launch.settings.log_level)
    proxy = Proxy(launch.load, launch.path, launch.worker)
    watch_parent(proxy.stopping, threading.Event())
    proxy.run(lambda _: None)


if __name__ == "__main__":
    run_child(main, Launch)

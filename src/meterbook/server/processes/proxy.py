"""One of the proxy's workers. Under `meterbook up` it is a process even if it is the only one."""

from meterbook.core.system.json_logging import configure_logging
from meterbook.proxy.launch import Launch
from meterbook.proxy.server import Proxy
from meterbook.server.processes.child import run_child, watch_parent


def main(launch: Launch) -> None:
    configure_logging(launch.settings.log_level)
    proxy = Proxy(launch.load, launch.path, launch.worker)
    # The parent's only news is that it wants a stop. If it goes itself, no call is waited for.
    watch_parent(stopping=proxy.stop.forced, woken=proxy.stop.asked)
    proxy.run(lambda _: None)


if __name__ == "__main__":
    run_child(main, Launch)

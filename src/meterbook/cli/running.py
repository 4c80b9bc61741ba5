"""`serve`, `demo`, `up` and `proxy`."""

import sys
from contextlib import suppress
from typing import Annotated

import typer

from meterbook.cli.options import Data, Database, Listen, Timezone, say, text
from meterbook.cli.output import progress_bar

ConfigFile = Annotated[
    str | None, text("FILE", "The proxy's YAML. Default: pass calls through, with their own keys.")
]
ProxyListen = Annotated[str | None, text("HOST:PORT", "Default: 127.0.0.1:27200.")]


def serve(
    listen: Listen = None,
    timezone: Timezone = None,
    roles: Annotated[str | None, text("LIST", "Default: collector,pipeline,query.")] = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Take usage events, keep the books, and answer the API."""
    from meterbook.core.system.settings import load_settings
    from meterbook.server import serve as server

    settings = load_settings(
        listen=listen, timezone=timezone, roles=roles, data=data, database=database
    )
    server.serve(settings, say, is_watched=sys.stdout.isatty())


def demo(
    listen: Listen = None,
    timezone: Timezone = None,
    data: Annotated[str | None, text("DIR", "Default: demo, inside the data folder.")] = None,
    database: Database = None,
) -> None:
    """Serve the dashboard on sample data. It is kept apart from your books."""
    from meterbook.core.system.settings import Settings, load_settings
    from meterbook.server.demo import prepare, serve_demo

    usual = load_settings(listen=listen, timezone=timezone, data=data)
    # Every other setting is about the real books.
    folder = Settings(data=data or str(usual.folder / "demo"))
    settings = Settings(
        data=folder.data,
        database=database or folder.database_url,
        listen=usual.listen,
        timezone=usual.timezone,
        service_token=usual.service_token,
        users_see_tokens=usual.users_see_tokens,
        log_level=usual.log_level,
    )
    with progress_bar("Making sample data") as progress:
        prepare(settings, progress)
    serve_demo(settings, say)


def up(
    listen: Listen = None,
    proxy_listen: ProxyListen = None,
    config: ConfigFile = None,
    timezone: Timezone = None,
    data: Data = None,
    database: Database = None,
) -> None:
    """Run the server and the proxy together."""
    from meterbook.core.system.settings import load_settings
    from meterbook.server import up as together

    settings = load_settings(
        listen=listen,
        proxy_listen=proxy_listen,
        config=config,
        timezone=timezone,
        data=data,
        database=database,
    )
    together.up(settings, _say_if_possible)


def proxy(
    config: ConfigFile = None,
    listen: ProxyListen = None,
    replay_dead_letters: Annotated[
        bool, typer.Option("--replay-dead-letters", help="Send rejected events again, and exit.")
    ] = False,
    data: Data = None,
) -> None:
    """Relay calls to LLM providers, and report each to the server."""
    import signal
    import time
    from pathlib import Path

    from meterbook.core.system.json_logging import configure_logging
    from meterbook.core.system.settings import load_settings
    from meterbook.proxy.launch import Launch, collector_of
    from meterbook.proxy.server import Proxy
    from meterbook.proxy.workers import folders_from
    from meterbook.server.processes.proxy_workers import proxy_workers
    from meterbook.transport.outbox import dead_letters

    settings = load_settings(data=data, config=config, proxy_listen=listen)
    configure_logging(settings.log_level)
    launch = Launch(settings)
    loaded = launch.load()
    if replay_dead_letters:
        counts = [
            dead_letters.replay_dead_letters(collector_of(loaded.events), folder)
            for folder in (Path(loaded.events.wal_dir), *folders_from(loaded.events.wal_dir, 1))
        ]
        taken, rejected = map(sum, zip(*counts, strict=True))
        print(f"The collector took {taken:,} and rejected {rejected:,}.")
        raise typer.Exit(1 if rejected else 0)
    running = Proxy(launch.load, launch.path)
    signal.signal(signal.SIGINT, running.stop.on_signal)
    if loaded.workers == 1:
        return running.run(_say_listening)
    signal.signal(signal.SIGTERM, running.stop.on_signal)
    with proxy_workers(launch, loaded, running.stop) as url:
        _say_listening(url)
        # A signal that comes to another thread does not end a wait in this one.
        while not running.stop.is_asked():
            time.sleep(0.1)
    return None


def _say_listening(url: str) -> None:
    _say_if_possible(f"The proxy is listening on {url}")


def _say_if_possible(line: str) -> None:
    """Standard output may be a file on a full disk, and calls must be relayed all the same."""
    with suppress(OSError):
        say(line)

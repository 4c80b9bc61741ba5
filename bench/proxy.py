"""The proxy beside a bare relay and other gateways, with metering and the whole server running."""

import asyncio
import json
import os
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench.gateways import GATEWAYS
from bench.load import Provider, call_for
from bench.node import Books, new_books, peak_mib
from tests.support.processes import COMMAND, Process, environment, wait_until

CONNECTIONS = 16
OPEN_STREAMS = 500
ROUND_SECONDS = 3


class Figures(NamedTuple):
    calls_per_second: float
    added_ms: float


async def measure(rounds: int, others: list[str]) -> tuple[dict[tuple, list[Figures]], float]:
    """Each round's figures, by relay and kind of call; and the proxy's peak memory."""
    provider = Provider()
    mock = await asyncio.start_server(provider.answer, "127.0.0.1", 0, backlog=2048)
    mock_url = f"http://127.0.0.1:{mock.sockets[0].getsockname()[1]}"
    with ExitStack() as stack:
        books = stack.enter_context(new_books())
        proxy, bare = start_proxy(stack, books, mock_url), _start_relay(stack, books, mock_url)
        urls = {
            "Bare relay": bare.printed(r"on (\S+)\n"),
            "Meterbook": proxy.printed(r"on (\S+)\n") + "/openai",
        }
        headers = defaultdict(dict)
        for name in others:
            urls[name], headers[name] = stack.enter_context(GATEWAYS[name](books.folder, mock_url))
        sent = 0

        def is_booked() -> bool:
            return books.get("/v1/stats/overview")["totals"]["measured"] == sent

        async def run(name: str, connections: int, seconds: float, *options) -> list[float]:
            nonlocal sent
            url = urls.get(name, mock_url)
            calls = [call_for(url, seconds, *options, **headers[name]) for _ in range(connections)]
            durations = [each for part in await asyncio.gather(*calls) for each in part]
            sent += len(durations) if name == "Meterbook" else 0
            # Every call must reach the books, and its work must not slow the next measurement.
            await asyncio.to_thread(wait_until, is_booked, every=0.3)
            await asyncio.to_thread(books.catch_up)
            return durations

        found = defaultdict(list)
        for kind, streamed in (("plain", False), ("streamed", True)):
            # On Node.js 20, Portkey 1.15.2 answers every stream with 500.
            names = [name for name in urls if not (streamed and name == "Portkey")]
            for name in names:
                await run(name, CONNECTIONS, ROUND_SECONDS, streamed)  # to warm it up
            for _ in range(rounds):
                direct = median(await run("direct", 1, 0.3, streamed))
                for name in names:
                    # Each connection is always waiting, so its durations add up to the round.
                    busy = await run(name, CONNECTIONS, ROUND_SECONDS, streamed)
                    added_ms = (median(await run(name, 1, 1, streamed)) - direct) * 1_000
                    found[name, kind].append(Figures(len(busy) * CONNECTIONS / sum(busy), added_ms))

        provider.flowing.clear()
        provider.streams_begun = 0
        streams = asyncio.create_task(run("Meterbook", OPEN_STREAMS, 0, True, 20_000))
        await asyncio.to_thread(wait_until, lambda: provider.streams_begun == OPEN_STREAMS)
        provider.flowing.set()
        await streams
        return found, peak_mib(proxy.process.pid)


def start_proxy(stack: ExitStack, books: Books, upstream_url: str, command=COMMAND) -> Process:
    config = {
        "listen": {"port": 0},
        "upstreams": [{"name": "openai", "protocol": "openai", "base_url": upstream_url}],
        "events": {"collector_url": books.nodes[0].url, "upload_interval": "1s"},
    }
    (books.folder / "proxy.yaml").write_text(json.dumps(config))
    arguments = ["proxy", "--config", books.folder / "proxy.yaml"]
    proxy = Process(
        books.folder / "proxy", arguments, environment(books.settings), command, cold=True
    )
    stack.callback(proxy.stop)
    return proxy


def _start_relay(stack: ExitStack, books: Books, upstream_url: str) -> Process:
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-m", "bench.bare_relay"]
    relay = Process(books.folder / "bare", [upstream_url], env, command)
    stack.callback(relay.kill)
    return relay

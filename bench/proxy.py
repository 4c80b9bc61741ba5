"""The proxy beside a bare aiohttp relay, with metering, uploads and the whole server running."""

import argparse
import asyncio
import json
import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import uvloop

from bench.load import Provider, call_for
from bench.node import running_server
from tests.processes import Process, environment, wait_until

CONNECTIONS = 16
OPEN_STREAMS = 500


def peak_mib(pid: int) -> float:
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


async def measure(seconds: float, rounds: int) -> None:
    provider = Provider()
    mock = await asyncio.start_server(provider.answer, "127.0.0.1", 0, backlog=2048)
    mock_url = f"http://127.0.0.1:{mock.sockets[0].getsockname()[1]}"
    with ExitStack() as stack:
        server = stack.enter_context(running_server())
        folder = Path(server.settings.data).parent
        upstreams = [{"name": "openai", "protocol": "openai", "base_url": mock_url}]
        config = {
            "listen": {"port": 0},
            "upstreams": upstreams,
            "events": {"collector_url": server.url, "upload_interval": "1s"},
        }
        (folder / "proxy.yaml").write_text(json.dumps(config))
        proxy = Process(
            folder / "proxy",
            ["proxy", "--config", folder / "proxy.yaml"],
            environment(server.settings),
        )
        stack.callback(proxy.stop)
        root = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
        bare = Process(
            folder / "bare", [mock_url], root, [sys.executable, "-m", "bench.bare_relay"]
        )
        stack.callback(bare.kill)
        urls = {
            "relay": bare.printed(r"on (\S+)\n"),
            "proxy": proxy.printed(r"on (\S+)\n") + "/openai",
        }
        sent = 0

        def booked() -> int:
            return server.get("/v1/stats/overview")["totals"]["measured"]

        async def run(name: str, connections: int, for_seconds: float, *options) -> list[float]:
            nonlocal sent
            calls = [
                call_for(urls.get(name, mock_url), for_seconds, *options)
                for _ in range(connections)
            ]
            durations = [each for part in await asyncio.gather(*calls) for each in part]
            sent += len(durations) if name == "proxy" else 0
            # Every call must reach the books, and its work must not slow the next measurement.
            await asyncio.to_thread(wait_until, lambda: booked() == sent, every=0.3)
            return durations

        for streamed in (False, True):
            direct = median(await run("direct", 1, 1, streamed))
            rates = {name: [] for name in urls}
            for _ in range(rounds):
                for name, found in rates.items():
                    found.append(len(await run(name, CONNECTIONS, seconds, streamed)) / seconds)
            for name, found in rates.items():
                # A shared machine's speed drifts, so each round is compared with its neighbour.
                share = median(a / b for a, b in zip(found, rates["relay"], strict=True))
                added_ms = (median(await run(name, 1, 2, streamed)) - direct) * 1_000
                print(
                    f"{'streamed' if streamed else 'plain':8} {name}:",
                    f"{median(found):6,.0f} calls/s,",
                    f"{share:4.0%} of the relay;",
                    f"adds {added_ms:.2f} ms",
                )

        provider.flowing.clear()
        provider.streams_begun = 0
        streams = asyncio.create_task(run("proxy", OPEN_STREAMS, 0, True, 20_000))
        await asyncio.to_thread(wait_until, lambda: provider.streams_begun == OPEN_STREAMS)
        provider.flowing.set()
        await streams
        print(
            f"peak memory, with {OPEN_STREAMS} open streams: {peak_mib(proxy.process.pid):.0f} MiB"
        )
        print(f"all {sent:,} proxied calls are in the books")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    uvloop.run(measure(options.seconds, options.rounds))

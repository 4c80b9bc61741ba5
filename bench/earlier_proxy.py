"""The proxy beside that of the last release, in turn, each with its own server."""

import asyncio
from collections import defaultdict
from contextlib import ExitStack

from bench.load import KEY, Provider, call_for
from bench.node import new_books
from bench.proxy import CONNECTIONS, start_proxy
from tests.releases.installing import RELEASES, installed

# Short turns, since a machine's speed drifts by more than the two differ.
TURN_SECONDS, TURNS = 0.5, 10


async def ratios(rounds: int) -> dict[str, list[float]]:
    """Each round's plain calls against the release's, by the kind of key."""
    mock = await asyncio.start_server(Provider().answer, "127.0.0.1", 0, backlog=2048)
    mock_url = f"http://127.0.0.1:{mock.sockets[0].getsockname()[1]}"
    released = {"command": [str(installed(RELEASES[-1]) / ".venv/bin/meterbook")]}
    with ExitStack() as stack:
        sides = []
        for options in ({}, released):
            books = stack.enter_context(new_books(**options))
            issued = books.nodes[0].post("/v1/keys", account_id="ana")["token"]
            url = start_proxy(stack, books, mock_url, **options).printed(r"on (\S+)\n")
            sides.append((books, url, {"a provider's key": KEY, "an issued key": issued}))

        async def count(side, kind: str) -> int:
            books, url, keys = side
            calls = (
                call_for(f"{url}/openai", TURN_SECONDS, False, key=keys[kind])
                for _ in range(CONNECTIONS)
            )
            made = sum(map(len, await asyncio.gather(*calls)))
            await asyncio.sleep(0.3)
            await asyncio.to_thread(books.catch_up)
            return made

        found = defaultdict(list)
        for round_no in range(rounds + 1):
            for kind in sides[0][2]:
                made = [0, 0]
                for turn in range(TURNS if round_no else 1):  # the first round warms both up
                    for n in (0, 1) if turn % 2 else (1, 0):
                        made[n] += await count(sides[n], kind)
                found[kind].append(made[0] / made[1])
        return {kind: each[1:] for kind, each in found.items()}

"""The proxy beside that of the last release, in turn, each with its own server."""

import asyncio
import os
import signal
from collections import defaultdict
from contextlib import ExitStack, contextmanager, nullcontext
from typing import NamedTuple

from bench.load import KEY, Provider, call_for
from bench.node import children_of, cpu_seconds, new_books, released
from bench.proxy import CONNECTIONS, start_proxy

# Short turns, since a machine's speed drifts by more than the two differ.
TURN_SECONDS, TURNS = 0.5, 10
CAPPED = "an issued key, under a budget"
ALONE = f"{CAPPED}, with the server paused"
BUDGET = {"period": "month", "action": "block", "limit_micros": 10**12}


class Use(NamedTuple):
    calls: int
    # Of the proxy's own process, so it depends little on what else the machine does.
    cpu_seconds: float


@contextmanager
def _paused(pid: int):
    pids = [pid, *children_of(pid)]
    try:
        for each in pids:
            os.kill(each, signal.SIGSTOP)
        yield
    finally:
        for each in pids:
            os.kill(each, signal.SIGCONT)


async def compared(rounds: int) -> dict[str, list[tuple[Use, Use]]]:
    """By the kind of key, each round's plain calls through this proxy and the release's."""
    mock = await asyncio.start_server(Provider().answer, "127.0.0.1", 0, backlog=2048)
    mock_url = f"http://127.0.0.1:{mock.sockets[0].getsockname()[1]}"
    with ExitStack() as stack:
        sides = []
        for options in ({}, {"command": released()}):
            books = stack.enter_context(new_books(**options))
            issued = books.nodes[0].post("/v1/keys", account_id="ana")["token"]
            keys = {"a provider's key": KEY, "an issued key": issued, CAPPED: issued, ALONE: issued}
            sides.append((books, start_proxy(stack, books, mock_url, **options), keys))

        async def turn(side, kind: str) -> Use:
            books, proxy, keys = side
            url, before = proxy.printed(r"on (\S+)\n"), cpu_seconds(proxy.process.pid)
            calls = (
                call_for(f"{url}/openai", TURN_SECONDS, False, key=keys[kind])
                for _ in range(CONNECTIONS)
            )
            with _paused(books.nodes[0].process.pid) if kind == ALONE else nullcontext():
                made = sum(map(len, await asyncio.gather(*calls)))
            await asyncio.sleep(0.3)
            await asyncio.to_thread(books.catch_up)
            return Use(made, cpu_seconds(proxy.process.pid) - before)

        found = defaultdict(list)
        for kind in sides[0][2]:
            for books, _, _ in sides if kind == CAPPED else ():
                books.nodes[0].put("/v1/budgets/all", **BUDGET)
            for round_no in range(rounds + 1):
                uses = [], []
                for turn_no in range(TURNS if round_no else 2):  # the first round warms both up
                    for n in (0, 1) if turn_no % 2 else (1, 0):
                        uses[n].append(await turn(sides[n], kind))
                found[kind].append([Use(*map(sum, zip(*each, strict=True))) for each in uses])
        return {kind: each[1:] for kind, each in found.items()}

"""What many keys and budgets cost the proxy, beside a proxy that has none."""

import asyncio
from contextlib import ExitStack

from bench.load import KEY, Provider, call_for
from bench.node import new_books
from bench.proxy import CONNECTIONS, ROUND_SECONDS, start_proxy

KEYS, BUDGETS = 10_000, 1_000


async def shares_kept(rounds: int) -> list[float]:
    """Each call counts under three budgets: its key's, its owner's and the org's."""
    mock = await asyncio.start_server(Provider().answer, "127.0.0.1", 0, backlog=2048)
    mock_url = f"http://127.0.0.1:{mock.sockets[0].getsockname()[1]}"
    with ExitStack() as stack:
        plain, limited = (stack.enter_context(new_books()) for _ in range(2))
        node, staff = limited.nodes[0], "id\n" + "".join(f"user-{n}\n" for n in range(KEYS))
        keys = node.client.post("/v1/keys/staff", content=staff, headers=node.headers).json()[
            "items"
        ]
        usual = {"period": "month", "action": "block", "limit_micros": 10**12}
        node.put("/v1/budgets/org", **usual)
        node.put("/v1/budgets/each", each="account", **usual)
        for key in keys[: BUDGETS - 2]:
            node.put(f"/v1/budgets/{key['id']}", where={"key": [key["id"]]}, **usual)
        urls = {b: start_proxy(stack, b, mock_url).printed(r"on (\S+)\n") for b in (plain, limited)}

        async def rate(books, tokens: list[str]) -> float:
            calls = (call_for(f"{urls[books]}/openai", ROUND_SECONDS, False, key=t) for t in tokens)
            count = sum(map(len, await asyncio.gather(*calls)))
            await asyncio.sleep(1.5)
            await asyncio.to_thread(books.catch_up)
            return count

        shares = []
        for n in range(rounds + 1):
            own = [key["token"] for key in keys[n * CONNECTIONS :][:CONNECTIONS]]
            theirs = [f"{KEY}{n}-{each}" for each in range(CONNECTIONS)]
            shares.append(await rate(limited, own) / await rate(plain, theirs))
        return shares[1:]

"""The proxy's peak memory on a batch's file of 1 GB, and on a socket with an hour's messages."""

import json
from contextlib import ExitStack

from aiohttp import ClientSession, web

from bench.node import new_books, peak_mib
from bench.proxy import start_proxy
from tests.protocols.replies import CHAT
from tests.support.processes import wait_until

RESULTS, RESULT_BYTES = 50_000, 20_000
# An hour of speech is 36,000 messages of a tenth of a second, each way.
TURNS, MESSAGES_A_TURN = 360, 100
SOUND = json.dumps(
    {"type": "response.output_audio.delta", "response_id": "r", "delta": "A" * 6_400}
)


async def _batch(_: web.Request) -> web.StreamResponse:
    return web.json_response(
        {"id": "b", "object": "batch", "status": "completed", "output_file_id": "f"}
    )


async def _results(request: web.Request) -> web.StreamResponse:
    reply, body = web.StreamResponse(), CHAT | {"padding": "x" * RESULT_BYTES}
    await reply.prepare(request)
    rest = json.dumps({"status_code": 200, "body": body})
    for number in range(RESULTS):
        await reply.write(f'{{"custom_id": "{number}", "response": {rest}}}\n'.encode())
    return reply


async def _echo(request: web.Request) -> web.StreamResponse:
    socket = web.WebSocketResponse()
    await socket.prepare(request)
    async for message in socket:
        await socket.send_str(message.data)
    return socket


async def _talk(session: ClientSession, url: str) -> None:
    response = {"id": "r", "status": "completed", "usage": {"input_tokens": 1}}
    created, done = (
        json.dumps({"type": f"response.{kind}", "response": response})
        for kind in ("created", "done")
    )
    async with session.ws_connect(url) as socket:
        for message in [created, *[SOUND] * MESSAGES_A_TURN, done] * TURNS:
            await socket.send_str(message)
            await socket.receive()


async def measure() -> tuple[float, float]:
    """The peak in MiB after the socket, and then after the file."""
    app = web.Application()
    routes = {"/v1/batches/b": _batch, "/v1/files/f/content": _results, "/v1/realtime": _echo}
    app.add_routes([web.get(path, answer) for path, answer in routes.items()])
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    with ExitStack() as stack:
        books = stack.enter_context(new_books())
        proxy = start_proxy(stack, books, f"http://127.0.0.1:{runner.addresses[0][1]}")
        url = proxy.printed(r"on (\S+)\n") + "/openai/v1"
        async with ClientSession() as session:
            await _talk(session, f"{url}/realtime")
            after_socket = peak_mib(proxy.process.pid)
            # A file is metered only once a batch has named it.
            for path in ("batches/b", "files/f/content"):
                async with session.get(f"{url}/{path}") as reply:
                    async for _ in reply.content.iter_any():
                        pass
        await runner.cleanup()
        wait_until(
            lambda: books.get("/v1/stats/overview")["totals"]["measured"] == RESULTS + TURNS,
            every=0.5,
        )
        return after_socket, peak_mib(proxy.process.pid)

"""The least that an aiohttp relay can do: the yardstick for the proxy."""

import asyncio
import sys

import uvloop
from aiohttp import ClientSession, TCPConnector, web

from meterbook.transport.listening import listen, url_of


async def main(upstream_url: str) -> None:
    async def relay(request: web.BaseRequest) -> web.StreamResponse:
        url, body = upstream_url + request.path_qs, await request.read()
        async with session.post(
            url, data=body, headers={"Content-Type": request.content_type}
        ) as reply:
            response = web.StreamResponse(
                status=reply.status, headers={"Content-Type": reply.content_type}
            )
            response.content_length = reply.content_length
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
        return response

    async with ClientSession(connector=TCPConnector(limit=0)) as session:
        runner, listener = (
            web.ServerRunner(web.Server(relay, access_log=None)),
            listen("127.0.0.1", 0),
        )
        await runner.setup()
        await web.SockSite(runner, listener).start()
        print(f"listening on {url_of(listener)}", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))

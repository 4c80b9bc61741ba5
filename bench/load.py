"""A mock provider and a client, both on raw sockets so that they leave the cores to the relay."""

import asyncio
import json
import re
import time
from urllib.parse import urlsplit

KEY = "sk-bench-0123456789abcdef0123456789abcdef"
_USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o-mini"}
_MESSAGE = {
    "index": 0,
    "message": {"role": "assistant", "content": "word " * 20},
    "finish_reason": "stop",
}
_PLAIN = json.dumps(
    _HEAD | {"object": "chat.completion", "choices": [_MESSAGE], "usage": _USAGE}
).encode()
_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


def _chunk(data: str) -> bytes:
    return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + 8, data.encode())


def _event(**fields) -> bytes:
    return _chunk(json.dumps(_HEAD | {"object": "chat.completion.chunk"} | fields))


_WORD = _event(choices=[{"index": 0, "delta": {"content": "word "}, "finish_reason": None}])
_ENDING = (
    _event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
    + _event(choices=[], usage=_USAGE)
    + _chunk("[DONE]")
    + b"0\r\n\r\n"
)


class Provider:
    """A stream has 20 words. While `flowing` is clear, it waits after the first."""

    def __init__(self) -> None:
        self.flowing = asyncio.Event()
        self.flowing.set()
        self.streams_begun = 0

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                if not head.startswith(b"POST"):  # LiteLLM asks for a list of models
                    writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                    continue
                request = json.loads(await reader.readexactly(int(_LENGTH.search(head)[1])))
                start = b"HTTP/1.1 200 OK\r\nContent-Type: "
                if not request.get("stream"):
                    writer.write(
                        start
                        + b"application/json\r\nContent-Length: %d\r\n\r\n%b"
                        % (len(_PLAIN), _PLAIN)
                    )
                    continue
                writer.write(
                    start + b"text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n" + _WORD
                )
                self.streams_begun += 1
                await self.flowing.wait()
                writer.write(_WORD * 19 + _ENDING)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


async def call_for(
    url: str,
    seconds: float,
    streamed: bool,
    prompt_bytes: int = 400,
    key: str = KEY,
    **headers: str,
) -> list[float]:
    """Calls on one connection until the time is up, and returns how long each took."""
    target = urlsplit(url)
    messages = [{"role": "user", "content": "x" * prompt_bytes}]
    body = json.dumps({"model": "gpt-4o-mini", "messages": messages, "stream": streamed})
    more = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    request = (
        f"POST {target.path}/v1/chat/completions HTTP/1.1\r\nHost: {target.netloc}\r\n"
        f"Authorization: Bearer {key}\r\nContent-Type: application/json\r\n"
        f"{more}Content-Length: {len(body)}\r\n\r\n{body}"
    ).encode()
    reader, writer = await asyncio.open_connection(target.hostname, target.port)
    durations, deadline = [], time.perf_counter() + seconds
    while (started := time.perf_counter()) < deadline or not durations:
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        length = _LENGTH.search(head)
        reply = await (
            reader.readexactly(int(length[1])) if length else reader.readuntil(b"\r\n0\r\n\r\n")
        )
        if head[9:12] != b"200" or b"word" not in reply:
            raise SystemExit(f"{url} answered {head + reply!r}")
        durations.append(time.perf_counter() - started)
    writer.close()
    return durations

"""One request to the mock provider, as the provider understood it.

Words in square brackets, anywhere in a body, tell it how to behave:

- `[wait]` holds the answer back until the test sets the provider's `go_on`.
- `[slow]` takes 50 ms, and `[late]` sends a stream's usage 20 ms after its last word.
- `[long]` gives as many tokens as the request allows, in place of 100.
- `[cut]` is billed, and then drops the connection. `[refuse]` gets 400, and is not billed.
- `[cached]` reads 1,900 tokens, and 8,000 more from the cache.
"""

import asyncio
import json
import secrets
from dataclasses import dataclass, field

from aiohttp import web

from tests.support.provider import prices
from tests.support.provider.reading import number

# Only the reply to this credential says that it is on a Claude plan.
PLAN_TOKEN = "sk-ant-oat01-plan"
_PLAN_HEADERS = {
    "anthropic-ratelimit-unified-status": "allowed",
    "anthropic-ratelimit-unified-5h-utilization": "0.1",
    "anthropic-ratelimit-unified-5h-reset": "4102444800",
}


class Refused(Exception):
    """With a status and a message."""


@dataclass
class Call:
    provider: object = field(repr=False)
    request: object = field(repr=False)
    target: str
    credential: str
    body: bytes = field(repr=False)
    fields: dict = field(repr=False)
    query: dict = field(repr=False)
    route: str = "unknown"
    named: dict = field(default_factory=dict)
    model: str | None = None
    micros: int = 0

    @property
    def headers(self):
        return self.request.headers

    def says(self, word):
        return f"[{word}]".encode() in self.body

    def choose_model(self, default=None, known=prices.TOKENS):
        """A model in the path wins over the body's."""
        model = str(self.named.get("model") or self.fields.get("model") or default).strip().lower()
        if model not in known:
            raise Refused(404, f"The model {model} does not exist")
        if self.says("refuse"):
            raise Refused(400, "Refused, as asked")
        self.model = model
        return model

    def generate(self, limit, replies=None, factor=1):
        """Bills some text, and gives its tokens in and out."""
        model, most = self.choose_model(), number(limit, 16_000)
        tokens_out = (most if self.says("long") else min(most, 100)) * number(replies, 1)
        self.micros += prices.of_tokens(model, 200, tokens_out, factor)
        return 200, tokens_out

    async def pause(self):
        if self.says("slow"):
            await asyncio.sleep(0.05)
        while self.says("wait") and not self.provider.go_on.is_set():
            await asyncio.sleep(0.01)
        if self.says("cut"):
            self.request.transport.abort()

    async def answer(self, document):
        await self.pause()
        return web.json_response(document, headers=self._plan_headers())

    async def stream(self, words, ending):
        """`ending` is the events that have the usage."""
        response = web.StreamResponse(headers=self._plan_headers())
        response.content_type = "text/event-stream"
        await response.prepare(self.request)
        await response.write(_event(words[0]))
        await self.pause()
        await response.write(b"".join(map(_event, words[1:])))
        if self.says("late"):
            await asyncio.sleep(0.02)
        await response.write_eof(b"".join(map(_event, ending)))
        return response

    def _plan_headers(self):
        return _PLAN_HEADERS if self.credential == PLAN_TOKEN else {}


def new_id(prefix):
    return prefix + secrets.token_hex(12)


def _event(document):
    if isinstance(document, str):
        return f"data: {document}\n\n".encode()
    name = f"event: {document['type']}\n" if "type" in document else ""
    return f"{name}data: {json.dumps(document)}\n\n".encode()

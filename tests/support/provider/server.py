"""OpenAI, Azure, Anthropic and Gemini on loopback, with a memory and a bill of their own.

It shares no code with the product, so that what it served and charged can judge the proxy.
"""

import asyncio
import re
import threading
from contextlib import suppress

from aiohttp import web

from tests.support.provider import generations as g
from tests.support.provider import objects as o
from tests.support.provider import prices, reading
from tests.support.provider.calls import Call, Refused

# A credential that the provider always rate-limits.
BUSY_KEY = "busy-key"


def _always(document):
    async def answer(_):
        return web.json_response(document)

    return answer


_MODELS = [{"id": name, "name": f"models/{name}", "object": "model"} for name in prices.TOKENS]
_COUNTED = _always({"input_tokens": 200, "totalTokens": 200})
_SECRET = _always({"value": "ek_secret", "data": []})
_ID = "(?P<id>[^/]+)"
_STORED = "(files|uploads|batches|responses|vector_stores|conversations|videos|messages/batches)"
_GEMINI = "models/(?P<model>[^/:]+):"
_PREFIX = "(/v1|/v1beta|/openai|/openai/v1|/openai/deployments/(?P<deployment>[^/]+))?/"
_ROUTES = [
    (name, re.compile(f"({methods}) {_PREFIX}{path}", re.IGNORECASE), answer)
    for name, methods, path, answer in [
        ("chat", "POST", "chat/completions", g.chat),
        ("completions", "POST", "completions", g.chat),
        ("embeddings", "POST", "embeddings", g.embeddings),
        ("responses", "POST", "responses", g.responses),
        ("socket", "GET", "responses", g.responses_socket),
        ("speech", "POST", "audio/speech", g.speech),
        ("transcription", "POST", "audio/(transcriptions|translations)", g.transcription),
        ("images", "POST", "images/(generations|edits|variations)", g.images),
        ("videos", "POST", "videos", g.videos),
        ("messages", "POST", "messages", g.messages),
        ("content", "POST", _GEMINI + "(?P<stream>stream)?generateContent", g.content),
        ("embed", "POST", _GEMINI + "(?P<batch>batch)?embedContents?", g.content_embeddings),
        ("batch", "POST", "batches", o.new_batch),
        ("batch", "POST", "messages/batches", o.new_message_batch),
        ("free", "POST", "(messages/count_tokens|responses/input_tokens)", _COUNTED),
        ("free", "POST", _GEMINI + "countTokens", _COUNTED),
        ("free", "GET|HEAD", "models", _always({"data": _MODELS, "models": _MODELS})),
        ("free", "GET", "models/[^/]+", _always(_MODELS[0])),
        ("admin", "DELETE", "models/.+", _SECRET),
        ("admin", r"\w+", "(organizations?|fine_tuning|realtime|tunedModels)(/.*)?", _SECRET),
        ("new", "POST", "files", o.new_file),
        ("new", "POST", "uploads", o.new_upload),
        ("new", "POST", "vector_stores", o.new_vector_store),
        ("new", "POST", "conversations", o.new_conversation),
        ("list", "GET", "files", o.listing("file")),
        ("list", "GET", "batches", o.listing("batch")),
        ("list", "GET", "vector_stores", o.listing("vector_store")),
        ("list", "GET", "videos", o.listing("video")),
        ("list", "GET", "messages/batches", o.listing("message_batch")),
        ("object", "POST", f"uploads/{_ID}/parts", o.new_part),
        ("object", "POST", f"uploads/{_ID}/complete", o.complete_upload),
        ("object", "GET", f"{_STORED}/{_ID}/(content|results)", o.download),
        ("object", "GET|HEAD|POST", f"{_STORED}/{_ID}(/cancel)?", o.read),
        ("object", "DELETE", f"{_STORED}/{_ID}", o.delete),
        ("object", r"\w+", f"{_STORED}/{_ID}/.+", o.inside),
    ]
]


def route_of(method, target):
    """Its name, what its path names, and the function that answers it."""
    for name, pattern, answer in _ROUTES:
        if match := pattern.fullmatch(f"{method} {reading.path_of(target)}"):
            return name, {"model": match["deployment"]} | match.groupdict(), answer
    return "unknown", {}, None


class Provider:
    """`served` has every request, and `touched` the id of each stored object that one used."""

    def __init__(self):
        self.served, self.touched, self.objects, self.contents = [], [], {}, {}
        self.takes_first = False
        self.go_on = threading.Event()
        self._endings = {}
        self._loop = asyncio.new_event_loop()
        self._runner = self._loop.run_until_complete(self._listen())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def close(self):
        self.go_on.set()
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result(60)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def bill(self):
        return sum(call.micros for call in self.served)

    def keep(self, document):
        self.objects[document["id"]] = document
        return document

    def begin(self, document, *ending):
        """Work that goes on until the test calls `finish`, which stores the `ending`."""
        self._endings[document["id"]] = ending
        return self.keep(document)

    def finish(self, *ids):
        """With no ids, finishes everything."""

        async def finish():
            for job_id in ids or list(self._endings):
                for document in self._endings.pop(job_id):
                    self.keep(document)

        asyncio.run_coroutine_threadsafe(finish(), self._loop).result(60)

    async def _listen(self):
        server = web.Server(self._answer, access_log=None, auto_decompress=False)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner

    async def _answer(self, request):
        headers, target = request.headers, request.raw_path
        body = reading.decompressed(await request.content.read())
        query = reading.query_of(target, self.takes_first)
        fields = reading.fields_of(body, headers.get("Content-Type", ""), self.takes_first)
        given = (
            headers.get(n) for n in ("Authorization", "api-key", "x-api-key", "x-goog-api-key")
        )
        credential = next(filter(None, given), query.get("key", "")).removeprefix("Bearer ")
        call = Call(self, request, target, credential, body, fields, query)
        method = headers.get("X-HTTP-Method-Override", request.method)
        call.route, call.named, answer = route_of(method, target)
        self.served.append(call)
        try:
            if credential == BUSY_KEY:
                raise Refused(429, "Slow down")
            if answer is None:
                raise Refused(404, "No such route")
            with suppress(ConnectionError):
                return await answer(call)
            return web.Response()
        except Refused as refusal:
            status, message = refusal.args
            error = {"type": "invalid_request_error", "message": message}
            return web.json_response({"type": "error", "error": error}, status=status)

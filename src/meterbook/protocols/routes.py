"""Which reader a call needs. The path decides: two protocols use the same names for other sums."""

import re
from functools import lru_cache
from typing import NamedTuple

from meterbook.protocols.anthropic import MessagesReader
from meterbook.protocols.base import Reader
from meterbook.protocols.gemini import GeminiReader
from meterbook.protocols.openai import ChatReader, ResponsesReader

_STORED_RESPONSE = re.compile(r"/responses/(?!compact$|input_tokens$)[^/]+(/cancel|/input_items)?$")
_MODEL_IN_PATH = re.compile(r"/models/([^/:]+):\w+$")


class Route(NamedTuple):
    reader: type[Reader]
    generates: bool = False
    # A stream has usage only if the request asks for it.
    must_ask_for_usage: bool = False
    # The reply repeats the usage of an earlier call.
    is_repeat: bool = False


_BY_ENDING = (
    (("/completions",), Route(ChatReader, generates=True, must_ask_for_usage=True)),
    (("/embeddings",), Route(ChatReader)),
    (("/responses", "/responses/compact"), Route(ResponsesReader, generates=True)),
    ((":generatecontent", ":streamgeneratecontent"), Route(GeminiReader, generates=True)),
    ((":embedcontent", ":batchembedcontents"), Route(GeminiReader)),
)
_MESSAGES = Route(MessagesReader, generates=True)
_REPEAT = Route(ResponsesReader, is_repeat=True)
_UNREAD = Route(Reader)


@lru_cache(maxsize=64)
def route_of(method: str, path: str, protocol: str) -> Route:
    """`path` is decoded, and has no query."""
    path = re.sub("//+", "/", path.lower()).rstrip("/")
    if _STORED_RESPONSE.search(path):
        return _REPEAT
    if method != "POST":
        return _UNREAD
    for endings, route in _BY_ENDING:
        if path.endswith(endings):
            return route
    is_anthropic = protocol == "anthropic" and path.endswith(("/messages", "rawpredict"))
    return _MESSAGES if is_anthropic or path.endswith("/v1/messages") else _UNREAD


def model_in_path(path: str) -> str:
    found = _MODEL_IN_PATH.search(path)
    return found[1] if found else ""

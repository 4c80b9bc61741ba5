"""Calls a route of another node, with the arguments that its handler takes."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from meterbook.core.errors import BadInput, NotFound
from meterbook.core.tags import is_tag
from meterbook.reports.exports.formats import NEXT_SEQ, File
from meterbook.reports.stats.query import NAMES
from meterbook.server.api.routing import Route
from meterbook.transport.remote import Remote, decoded


def call_over_http(remote: Remote, route: Route, arguments: dict[str, Any]) -> object:
    """Return what the handler would. A file's chunks are read as they are asked for."""
    path = route.path.format_map({name: _segment(arguments[name]) for name in route.path_names})
    if "params" in arguments:
        path += f"?{urlencode(list(_pairs(arguments['params'])))}"
    body = arguments.get("body")
    content = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
    answer = remote.send(route.method, path, content)
    if route.media_types:
        return File(None, "", answer.chunks, answer.headers.get(NEXT_SEQ))
    return decoded(answer.chunks, route.answer_type)


def _segment(id_: str) -> str:
    """These would make the address that of another route."""
    if id_ in ("", ".", "..") or "/" in id_:
        raise NotFound(f"{id_!r} cannot be an id in an address")
    return quote(id_, safe="", errors="surrogateescape")


def _pairs(params: msgspec.Struct) -> Iterator[tuple[str, object]]:
    """The inverse of `read_params`."""
    given = msgspec.to_builtins(params)
    for name, values in given.pop("filters", {}).items():
        if name in given or not (name in NAMES or is_tag(name)):
            raise BadInput(f"{name[:40]!r} is not a dimension that can be filtered here")
        yield from ((name, value) for value in values)
    for field in msgspec.structs.fields(params):
        if (value := given.get(field.name, field.default)) not in (None, field.default):
            for each in value if isinstance(value, list) else [value]:
                yield field.name, str(each).lower() if isinstance(each, bool) else each

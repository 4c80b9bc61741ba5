"""Parses a call's path once, and finds its route in the protocols' tables."""

import re
from functools import lru_cache
from urllib.parse import unquote

from msgspec import Struct

from meterbook.core.text import clean_name
from meterbook.protocols.protocol import Route
from meterbook.protocols.registry import PROTOCOLS

UNKNOWN = Route("*", "", "closed")
_PATH_LENGTH_MAX = 2_048

_PLACES = {
    "id": "[^/:]+",
    "name": "[^/]+",
    "...": "(?:[/:].*)?",
    "model": "(?P<model>[^/:]+)",
    "rest": "(?P<model>.+)",
    "arn": "(?P<model>arn:.+|[^/]+)",
}
# What vendors put before a route. Behind anything else, a route's name may be another API's.
_PREFIX_STEP = (
    r"/(?:(?:deployments|engines|projects|locations|publishers|endpoints|accounts)/[^/:]+"
    r"|v\d\w*|api|openai|anthropic|gemini|google|models|tunedModels|endpoints|beta|client|paas"
    r"|coding|compat|compatible-mode|compatibility|inference|backend-api|codex|serving-endpoints)"
)
_PREFIX = re.compile(f"(?:{_PREFIX_STEP}){{0,8}}", re.ASCII)
_ENDS_IN_PREFIX = re.compile(f"(?:^|{_PREFIX_STEP})$", re.IGNORECASE)
_DEPLOYMENT = re.compile("/(?:deployments|engines)/([^/]+)(?=/)", re.IGNORECASE)
# SDKs escape these four in the names of models. Any other escape may or may not be undone.
_PLAIN_PATH = re.compile(r"(?:/(?:[\w.~:@+=,-]|%3[Aa]|%[24]0|%2[Ff])+)*", re.ASCII)


class Address(Struct, frozen=True):
    """What a call's method and path say."""

    route: Route
    # The path without the ids of objects, as the books keep it.
    endpoint: str
    model: str = ""
    # The kind and the id of the object that the call is about.
    about: tuple[str, str] | None = None
    # Whether the path is the route's to the letter, behind a known prefix. If not, the route only
    # serves to read the reply.
    is_exact: bool = False
    # Why two parsers could read the path differently. It is empty if they could not.
    doubt: str = ""


def _pattern(route: Route) -> str:
    def place(found: re.Match[str]) -> str:
        return _PLACES.get(found[1]) or f"(?P<{found[1]}>[^/:]+)"

    return re.sub(r"\{([\w.]+)\}", place, route.path.replace("(", "(?:")) + r"\Z"


@lru_cache
def _table(protocol: str) -> list[tuple[re.Pattern[str], re.Pattern[str], Route]]:
    """A gateway can speak several protocols at one address, so the others' routes follow."""
    routes = [*PROTOCOLS[protocol].routes] + [
        route
        for other in PROTOCOLS.values()
        for route in other.routes
        if other.name != protocol and not route.is_ambiguous
    ]
    return [(re.compile(p := _pattern(r)), re.compile(p, re.IGNORECASE), r) for r in routes]


@lru_cache(maxsize=256)
def address_of(method: str, raw_path: str, protocol: str, base_path: str = "") -> Address:
    """`raw_path` is as the caller sent it, and goes upstream behind the upstream's `base_path`."""
    own = unquote(raw_path[:_PATH_LENGTH_MAX])
    if len(raw_path) > _PATH_LENGTH_MAX:
        return Address(UNKNOWN, clean_name(own), doubt="it is too long")
    path = base_path + re.sub("//+", "/", own).rstrip("/")
    route, found, is_exact = _find(method, path, protocol, len(base_path))
    named = {n: v for n, v in found.groupdict().items() if v} if found else {}
    deployments = _DEPLOYMENT.findall(path)
    model = named.pop("model", "") or "".join(deployments[-1:])
    doubt, in_arn = "", model.count("/") if model.startswith("arn:") else 0
    if not _PLAIN_PATH.fullmatch(raw_path.removesuffix("/") if raw_path == "/" else raw_path):
        doubt = "it has an empty segment, an escape or a character such as # or ;"
    elif has_dot_segments(own):
        doubt = "it has . or .. in it"
    elif own.count("/") - in_arn > raw_path.count("/") or "//" in own or own.endswith("."):
        doubt = "it has an escaped /, or ends in a dot"
    elif len(deployments) > 1 or len(model) > 255:
        doubt = "it names no one model"
    if about := next(iter(named.items()), None):
        assert found
        words, at = re.findall(r"\w+", route.path), found.start(about[0])
        rest = (each if each in words else "{id}" for each in path[at:].split("/"))
        own = path[len(base_path) : at] + "/".join(rest)
    return Address(route, clean_name(own), clean_name(model), about, is_exact, doubt)


def has_dot_segments(path: str) -> bool:
    return "." in path and not {".", ".."}.isdisjoint(path.replace("\\", "/").split("/"))


@lru_cache(maxsize=1_024)
def is_free_path(endpoint: str) -> bool:
    """Whether a call that some source reports is known to cost nothing, whatever its method."""
    path = unquote(endpoint[:_PATH_LENGTH_MAX].partition("?")[0]).rstrip("/")
    for method in ("POST", "GET"):
        route, found, _ = _find(method, path, "openai", 0)
        if found and route.kind != "closed":
            is_sure = _ENDS_IN_PREFIX.search(path[: found.start()]) or "count" in route.path
            # A fetched response or batch stands for the call that made it.
            is_work = route.is_repeat and "{file}" not in route.path
            return bool(is_sure) and not (route.may_cost or is_work)
    return False


def _find(
    method: str, path: str, protocol: str, base_length: int
) -> tuple[Route, re.Match[str] | None, bool]:
    """The first route that fits exactly, or else the one that fits most of the path's end."""
    nearest: tuple[Route, re.Match[str] | None, bool] = UNKNOWN, None, False
    for exact, loose, route in _table(protocol):
        if route.methods != "*" and method not in route.methods.split():
            continue
        if found := loose.search(path):
            start = found.start()
            if exact.match(path, start) and _has_known_prefix(path, base_length, start):
                return route, found, True
            is_nearer = nearest[1] is None or start < nearest[1].start()
            # A closed route's name can be a word in the prefix of a gateway's own.
            if is_nearer and route.kind != "closed":
                nearest = route, found, False
    return nearest


def _has_known_prefix(path: str, base_length: int, end: int) -> bool:
    """The operator's own part of the prefix is trusted, but its last word may need the next."""
    starts = {base_length, max(0, path.rfind("/", 0, base_length))}
    return end <= base_length or any(_PREFIX.fullmatch(path, start, end) for start in starts)

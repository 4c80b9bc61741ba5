"""Reads a request's body, and refuses one that a provider's parser could read in another way."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw

from meterbook.core.errors import BadInput
from meterbook.core.text import clean_name, without_half_pairs

Body = bytes | bytearray

_BOUNDARY = r"[\w'()+,./:=?-]{1,70}"
_FORM_TYPE = re.compile(
    r"multipart/form-data; ?(?:charset=utf-8; ?)?"
    rf'boundary=("?)({_BOUNDARY})\1(?:; ?charset=utf-8)?',
    re.ASCII | re.IGNORECASE,
)
_FIRST_LINE = re.compile(rf"(?:\r\n)?(--{_BOUNDARY})\r\n".encode())
_DISPOSITION = re.compile(
    rb'content-disposition: ?form-data; ?name=("?)([\w\[\].-]{1,100})\1'
    rb'(?:; ?filename=(?:"[^"\r\n]*(?<!\\)"|[\w.-]+))?(?:; ?filename\*=[\w.%\'-]+)?',
    re.IGNORECASE,
)
_PLAIN_HEADER = re.compile(
    rb"content-length: ?\d+|content-transfer-encoding: ?(?:binary|[78]bit)"
    rb"|content-type: ?(?!multipart|message)\w[ -~]*",
    re.IGNORECASE,
)
_PARTS_MAX, _PART_HEAD_BYTES_MAX = 1_000, 4_096
_PLAIN_NAME = re.compile(rb"[!-~](?:[ -~]{0,253}[!-~])?")
_SECOND_NAME = re.compile(rb"[;\s]name\W{0,3}=", re.IGNORECASE)

# The fields on which a call is judged, each with the types that its value may have. A `dict` has
# such fields in turn, and so has each object in a `list`.
_JUDGED: Mapping[str, tuple[type, ...]] = {
    name: types
    for names, types in {
        "model agent type service_tier inference_geo input_file_id endpoint file_id url": (str,),
        "stream background store generate include_usage": (bool,),
        "max_tokens max_completion_tokens max_output_tokens maxOutputTokens maxTokens": (int,),
        "n best_of candidate_count candidateCount sampleCount sample_count": (int,),
        "speed": (str, int, float),
        "serviceTier": (str, dict),
        "tools": (list, dict),
        "stream_options generation_config generationConfig inferenceConfig parameters": (dict,),
        "background_options session response params body": (dict,),
        "models fallbacks requests files file_ids": (list, str),
    }.items()
    for name in names.split()
}
# An image has a background too, and Realtime has a word for no limit.
_WORDS = {"background": ("transparent", "opaque", "auto"), "max_output_tokens": ("inf",)}
# These hold the caller's own schemas, whose names mean nothing to the provider.
_OPAQUE_IN_LISTS = frozenset(_JUDGED) - {"model", "params", "file_id"}
_DEPTH_MAX = 4
_TYPES: Mapping[int, type] = {ord("{"): dict, ord("["): list, ord('"'): str}


class _Name:
    """No two are equal, so a name that an object gives twice is seen twice."""

    __slots__ = ("text",)

    def __init__(self, _: object, text: str) -> None:
        self.text = text


_decode_object = msgspec.json.Decoder(dict[_Name, Raw], dec_hook=_Name).decode
_decode_list = msgspec.json.Decoder(list[Raw]).decode


def check_body(body: Body, content_type: str) -> None:
    """Raise BadInput unless every parser would find the same values for the judged fields."""
    if not content_type.lower().startswith("multipart/"):
        return check_json(body)
    declared, first = _FORM_TYPE.fullmatch(content_type), _FIRST_LINE.match(body)
    if not (declared and first and first[1] == b"--" + declared[2].encode()):
        raise BadInput("the form does not begin with the one boundary that Content-Type names")
    for name, value in read_form(body).items():
        types = _types_of(name.partition("[")[0]) or ()
        if "[" in name and (str in types or int in types) and list not in types:
            raise BadInput(f"{name}: must be one value")
        if int in types and str not in types and not text_of(value).isdecimal():
            raise BadInput(f"{name}: must be a whole number")
        if name == "model" and not _PLAIN_NAME.fullmatch(value):
            raise BadInput("model: is not a plain name")
    return None


def check_json(body: Body) -> None:
    try:
        try:
            _check_object(body, 0)
        except msgspec.DecodeError:  # JavaScript writes half a pair where it cut a text
            _check_object(without_half_pairs(bytes(body)), 0)
    except (UnicodeError, msgspec.DecodeError, RecursionError):
        raise BadInput("the body is not one JSON object in UTF-8") from None


def read_form(body: Body) -> dict[str, memoryview]:
    """The parts of a multipart form by name. Of a list's, such as `image[]`, the last is kept."""
    if not (first := _FIRST_LINE.match(body)):
        raise BadInput("the form does not begin with a boundary")
    parts: dict[str, memoryview] = {}
    boundary, start = bytes(first[1]), first.end()
    for _ in range(_PARTS_MAX):
        end = body.find(boundary, start)
        head_end = body.find(b"\r\n\r\n", start, min(end, start + _PART_HEAD_BYTES_MAX))
        if end < 0 or head_end < 0 or head_end + 6 > end or body[end - 2 : end] != b"\r\n":
            raise BadInput("a part of the form is cut short, or holds the boundary")
        name = _part_name(bytes(body[start:head_end]))
        if name in parts and (name == "file" or _types_of(name)):
            raise BadInput(f"{name}: is given twice")
        parts[name], start = memoryview(body)[head_end + 4 : end - 2], end + len(boundary) + 2
        if body[start - 2 : start + 3] in (b"--", b"--\r\n"):
            return parts
        if body[start - 2 : start] != b"\r\n":
            raise BadInput("a boundary of the form is followed by something else")
    raise BadInput(f"a form has at most {_PARTS_MAX:,} parts")


def is_form(body: Body) -> bool:
    return body.startswith((b"--", b"\r\n--"))


def text_of(part: memoryview | None) -> str:
    return clean_name(str(part[:1_024], errors="replace")) if part else ""


def _part_name(head: bytes) -> str:
    lines = [line for line in head.split(b"\r\n") if not _PLAIN_HEADER.fullmatch(line)]
    found = _DISPOSITION.fullmatch(lines[0]) if len(lines) == 1 else None
    if not found or len(_SECOND_NAME.findall(head)) != 1:
        raise BadInput("a part of the form has headers that are not plain")
    return found[2].decode()


def _check_object(document: Body | Raw, depth: int, is_item: bool = False) -> None:
    seen = set()
    for key, value in _decode_object(document).items():
        if is_item and key.text in _OPAQUE_IN_LISTS:
            continue
        if (types := _types_of(name := key.text)) or not depth:
            if (same := _FOLDED.get(name, name)) in seen:
                raise BadInput(f"{clean_name(name)[:40]}: is given twice")
            seen.add(same)
        if types:
            _check_value(name, value, types, depth)


def _check_value(name: str, raw: Raw, types: tuple[type, ...], depth: int) -> None:
    kind = _TYPES.get(memoryview(raw)[0])
    if kind is dict and dict in types:
        if depth < _DEPTH_MAX:
            _check_object(raw, depth + 1)
    elif kind is list and list in types:
        for item in _decode_list(raw) if depth < _DEPTH_MAX else ():
            if memoryview(item)[0] == ord("{"):
                _check_object(item, depth + 1, is_item=True)
    elif kind in (dict, list) or not _fits(name, msgspec.json.decode(raw), types):
        wanted = {str: "plain text", bool: "true or false", int: "a whole number"}
        raise BadInput(f"{name}: must be {wanted.get(types[0], 'an object or a list')}")


def _fits(name: str, value: Any, types: tuple[type, ...]) -> bool:
    if isinstance(value, str):
        return value == clean_name(value).strip() if str in types else value in _WORDS.get(name, ())
    is_whole = isinstance(value, float) and value.is_integer()
    return value is None or type(value) in types or (is_whole and int in types)


def _folded(name: str) -> str:
    """Some parsers take a name in any case, and some with or without its underscores."""
    return name.casefold().replace("_", "")


_FOLDED = {name: _folded(name) for name in _JUDGED}
_SPELLED = {folded: name for name, folded in _FOLDED.items()}


def _types_of(name: str) -> tuple[type, ...] | None:
    return _JUDGED.get(name) or (_unless_misspelt(name) if len(name) < 64 else None)


@lru_cache(maxsize=1_024)
def _unless_misspelt(name: str) -> None:
    if meant := _SPELLED.get(_folded(name).strip()):
        raise BadInput(f"{clean_name(name)}: could be read as {meant}; spell it that way")

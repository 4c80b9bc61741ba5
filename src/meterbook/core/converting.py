"""From settings, options or a query string to a checked Struct."""

import re
from typing import TypeVar

import msgspec
from msgspec import inspect

from meterbook.core.errors import BadInput
from meterbook.core.events.decoding import explain
from meterbook.core.times import DURATION

Wanted = TypeVar("Wanted")


def convert(written: object, kind: type[Wanted]) -> Wanted:
    """What a person wrote, as a Struct. A refusal says what would have been right."""
    try:
        return msgspec.convert(written, kind, strict=False)
    except msgspec.ValidationError as error:
        message = explain(error)
    path, _, problem = message.partition(": ")
    if problem.startswith(("invalid enum value", "expected `str` matching")):
        names = re.findall(r"[a-z]\w*", path)
        if wanted := _wanted_at(inspect.type_info(kind), names):
            message = f"{path}: must be {wanted}"
    raise BadInput(message)


def _wanted_at(kind: inspect.Type, names: list[str]) -> str | None:
    match kind:
        case inspect.LiteralType(values=words):
            return f"one of {', '.join(map(str, words))}"
        case inspect.StrType(pattern=pattern) if pattern == DURATION:
            return "a duration such as 30s, 15m or 24h"
        case inspect.Metadata(extra_json_schema={"examples": [example]}):
            return f"like {example}"
        case inspect.Metadata(type=inspect.StrType(), extra_json_schema={"description": form}):
            return str(form)
        case inspect.Metadata(type=inner):
            return _wanted_at(inner, names)
        case inspect.UnionType(types=(inner, *_)) | inspect.ListType(item_type=inner):
            return _wanted_at(inner, names)
        case inspect.StructType(fields=fields):
            return _wanted_at(next(f.type for f in fields if f.name == names[0]), names[1:])
    return None

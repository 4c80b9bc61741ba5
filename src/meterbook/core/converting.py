"""Turns settings, options or a query string into a checked Struct."""

import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import TypeVar

import msgspec
from msgspec import inspect

from meterbook.core.errors import BadInput
from meterbook.core.events.decoding import explain
from meterbook.core.text import NAME_LENGTH_MAX, check_storable, clean_message
from meterbook.core.times import DURATION

Wanted = TypeVar("Wanted")

_TRUE, _FALSE = ("true", "yes", "y", "on"), ("false", "no", "n", "off")
_BOOLEANS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)


def convert(written: object, kind: type[Wanted]) -> Wanted:
    """Check what a person wrote. A refusal says what would have been right."""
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


def check_struct(built: msgspec.Struct) -> None:
    """Hold a Struct that code has built to the limits of its type, which only decoding checks."""
    fields = msgspec.to_builtins(built)
    for name, value in fields.items():
        _check_texts(name, value)
    convert(fields, type(built))


def _check_texts(field: str, value: object) -> None:
    check_storable(field, value)
    if isinstance(value, dict | list | tuple):
        for each in value.items() if isinstance(value, dict) else value:
            _check_texts(field, each)


def convert_settings(
    written: object, kind: type[Wanted], expand: Callable[[str], str] = str
) -> Wanted:
    """Like `convert`, but it also reads the usual spellings of a settings file.

    Each field's type decides: `no` is false where a boolean is wanted, and stays text where text
    is. `expand` is applied to each piece of text first.
    """
    return convert(_respell(written, inspect.type_info(kind), expand, ""), kind)


def _respell(value: object, kind: inspect.Type, expand: Callable[[str], str], path: str) -> object:
    match kind, value:
        case inspect.UnionType(types=(_, inspect.ListType() as inner, *_)), list():
            return _respell(value, inner, expand, path)
        case inspect.Metadata(type=inner) | inspect.UnionType(types=(inner, *_)), _:
            return _respell(value, inner, expand, path)
        case inspect.StructType(fields=fields), dict(given):
            types = {field.name: field.type for field in fields}
            if unknown := [str(name) for name in given if name not in types]:
                problem = _unknown_field(unknown[0], list(types))
                raise BadInput(f"{path}: {problem}" if path else problem)
            prefix = f"{path}." if path else ""
            return {n: _respell(v, types[n], expand, prefix + n) for n, v in given.items()}
        case inspect.DictType(value_type=inner), dict(given):
            return {n: _respell(v, inner, expand, f"{path}.{n}") for n, v in given.items()}
        case inspect.ListType(item_type=inner), list(items):
            return [_respell(v, inner, expand, f"{path}[{n}]") for n, v in enumerate(items)]
        case _, str(text):
            try:
                return _read_text(expand(text), kind)
            except BadInput as error:
                raise BadInput(f"{path}: {error}" if path else str(error)) from None
        case inspect.StrType(pattern=pattern), int() | float() if pattern == DURATION:
            return str(value)
    return value


def _read_text(text: str, kind: inspect.Type) -> object:
    match kind:
        case inspect.BoolType():
            return _BOOLEANS.get(text.strip().lower(), text)
        case inspect.IntType():
            return text.strip().replace("_", "")
        case inspect.StrType(pattern=pattern) if pattern == DURATION:
            return text.strip()
    return text


def _unknown_field(name: str, known: list[str]) -> str:
    """In `{token:abc}`, YAML takes the secret for a part of the name, so that part is not shown."""
    shown, *rest = re.split(r"[:=\s]", name, maxsplit=1)
    if rest and shown in known:
        return f"`{shown}` must be followed by a colon and a space"
    similar = get_close_matches(shown.lower(), known, n=1)
    hint = f"; did you mean `{similar[0]}`?" if similar else ""
    return f"unknown field `{clean_message(shown, NAME_LENGTH_MAX)}`{hint}"


def _wanted_at(kind: inspect.Type, names: list[str]) -> str | None:
    """Describe the value that is wanted in the field that `names` lead to."""
    match kind:
        case inspect.LiteralType(values=words):
            return f"one of {', '.join(map(str, words))}"
        case inspect.StrType(pattern=pattern) if pattern == DURATION:
            return "a duration such as 30s, 1h30m or 1d"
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

"""Reads a request as forgivingly as any real provider, or the gateway in front of one, might."""

import json
import posixpath
import re
import zlib
from contextlib import suppress
from email import message_from_bytes, policy
from urllib.parse import parse_qsl, unquote

import zstandard


def path_of(target):
    path = unquote(unquote(re.split("[?#]", target)[0]))
    path = re.sub(r";[^/]*|\s", "", re.split("[?#\0]", path)[0].replace("\\", "/"))
    return posixpath.normpath("/" + path.lstrip("/"))


def query_of(target, takes_first):
    return _folded(parse_qsl(target.partition("#")[0].partition("?")[2]), takes_first)


def decompressed(body):
    """Goes by the bytes, whatever the headers say."""
    with suppress(zlib.error):
        return zlib.decompress(body, 47)
    with suppress(zstandard.ZstdError):
        return zstandard.decompress(body, 2**26)
    return body


def fields_of(body, content_type, takes_first):
    if "multipart" in content_type.lower():
        form = message_from_bytes(
            f"Content-Type: {content_type}\r\n\r\n".encode() + body, policy=policy.HTTP
        )
        if parts := [_field(part) for part in form.iter_parts()]:
            return _folded(parts, takes_first)
    text = body.decode(json.detect_encoding(body), "replace").lstrip()
    decoder = json.JSONDecoder(object_pairs_hook=lambda p: _folded(p, takes_first), strict=False)
    with suppress(ValueError):
        document = decoder.raw_decode(text)[0]
        return document if isinstance(document, dict) else {}
    return _folded(parse_qsl(text), takes_first)


def is_true(value):
    return str(value).lower() in ("true", "1", "1.0", "yes", "on")


def number(value, default):
    with suppress(TypeError, ValueError, OverflowError):
        return int(float(value)) if float(value) >= 1 else default
    return default


def _field(part):
    name = part["Content-Disposition"].params.get("name", "") if part["Content-Disposition"] else ""
    content = part.get_payload(decode=True) or b""
    return name, content if name in ("file", "data", "image") else content.decode(errors="replace")


def _folded(pairs, takes_first):
    return {name.casefold(): value for name, value in (pairs[::-1] if takes_first else pairs)}

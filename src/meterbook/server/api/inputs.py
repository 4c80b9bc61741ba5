"""Reads a request's query string and body, strictly and within limits."""

import gzip
import io
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, get_origin

import msgspec
from msgspec import Struct

from meterbook.core.converting import convert
from meterbook.core.errors import BadInput
from meterbook.core.events.decoding import explain
from meterbook.core.paging import PAGE_SIZE, Limit, Paging
from meterbook.core.tags import is_tag
from meterbook.core.text import Name, check_storable
from meterbook.reports.stats.query import NAMES


class InOrg(Struct):
    org_id: Name | None = None


class Listing(Struct, kw_only=True):
    limit: Limit = PAGE_SIZE
    cursor: str | None = None

    @property
    def paging(self) -> Paging:
        return Paging(self.limit, self.cursor)


class OrgListing(Listing, kw_only=True):
    org_id: str | None = None


@cache
def _repeatable_by_name(params_type: Any) -> dict[str, bool]:
    fields = msgspec.structs.fields(params_type) if params_type else ()
    return {field.name: get_origin(field.type) is list for field in fields}


def read_params(pairs: Iterable[tuple[str, str]], params_type: Any) -> Any:
    """A parameter that is unknown, empty or given twice is an error, never a silent default."""
    known = _repeatable_by_name(params_type)
    given: dict[str, Any] = {}
    for name, value in pairs:
        if (name in NAMES or is_tag(name)) and "filters" in known and name not in known:
            given.setdefault("filters", {}).setdefault(name, []).append(value)
            continue
        if name not in known or name == "filters":
            raise BadInput(f"{name[:40]!r} is not a parameter of this route")
        if not value and name not in ("account", "team"):  # the org's own, and no team
            raise BadInput(f"{name}: is empty")
        check_storable(name, value)
        if known[name]:
            given.setdefault(name, []).append(value)
        elif name in given:
            raise BadInput(f"{name}: is given twice")
        else:
            given[name] = value
    if params_type is None:
        return None
    params = convert(given, params_type)
    for name in given:
        if getattr(params, name) is None:
            raise BadInput(f"{name}: cannot be null")
    return params


def read_body(body: bytes, encoding: str, body_type: Any, bytes_max: int) -> Any:
    if encoding.lower() in ("gzip", "x-gzip"):
        body = _gunzip(body, bytes_max)
    elif encoding.lower() not in ("", "identity"):
        raise BadInput("Content-Encoding: must be gzip or absent")
    if body_type is bytes:
        return body
    try:
        return msgspec.json.decode(body, type=body_type)
    except msgspec.ValidationError as error:
        raise BadInput(explain(error)) from None
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        raise BadInput("the body is not valid JSON", "INVALID_JSON") from None


def too_large(bytes_max: int, when: str = "") -> BadInput:
    limit = f"{bytes_max // 2**20} MiB" if bytes_max >= 2**20 else f"{bytes_max:,} bytes"
    return BadInput(f"the body is larger than {limit}{when}", "BATCH_TOO_LARGE")


def _gunzip(body: bytes, bytes_max: int) -> bytes:
    try:
        plain = gzip.GzipFile(fileobj=io.BytesIO(body)).read(bytes_max + 1)
    except (OSError, EOFError, zlib.error):
        raise BadInput("the body is not valid gzip", "INVALID_JSON") from None
    if len(plain) > bytes_max:
        raise too_large(bytes_max, " once unzipped")
    return plain


@contextmanager
def as_file(body: bytes, name: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="meterbook-") as folder:
        (path := Path(folder) / name).write_bytes(body)
        yield path

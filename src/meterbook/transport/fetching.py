"""The one HTTP client, apart from aiohttp in the proxy's event loop."""

import logging
from collections.abc import Generator, Mapping
from contextlib import closing, nullcontext, suppress
from ipaddress import ip_address
from itertools import islice
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin
from urllib.request import getproxies, proxy_bypass

from urllib3 import PoolManager, ProxyManager, Timeout, make_headers
from urllib3.exceptions import HTTPError, LocationValueError
from urllib3.util import Url, parse_url

from meterbook.core.errors import BadInput, Unavailable
from meterbook.core.text import describe

_ANSWER_BYTES_MAX = 64 * 2**20
_CHUNK_BYTES = 2**16
_AS_IT_COMES: dict[str, Any] = {"retries": False, "redirect": False, "preload_content": False}
# Its warnings quote the address, and a webhook's address is a secret.
logging.getLogger("urllib3").setLevel(logging.ERROR)


class Answer(NamedTuple):
    status: int
    body: bytes


class Streamed(NamedTuple):
    status: int
    headers: Mapping[str, str]
    moved_to: str | None
    chunks: Generator[bytes]


def fetch(
    url: str,
    headers: Mapping[str, str],
    body: bytes | None = None,
    seconds: float = 120,
    direct: PoolManager | None = None,
    redirects: int = 0,
) -> Answer:
    """With a body, it is a POST. A redirect would take the headers along, so allow it with care.

    `direct` holds a caller's own connections, which are kept and go through no HTTP proxy.
    """
    answer = stream("GET" if body is None else "POST", url, headers, body, seconds, direct)
    with closing(answer.chunks):
        content = b"".join(islice(answer.chunks, _ANSWER_BYTES_MAX // _CHUNK_BYTES))
    if redirects and answer.moved_to:
        return fetch(urljoin(url, answer.moved_to), headers, body, seconds, direct, redirects - 1)
    return Answer(answer.status, content)


def stream(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes | None,
    seconds: float | Timeout,
    direct: PoolManager | None,
) -> Streamed:
    """Return once the answer has begun. If it is cut short, reading it raises."""
    sent = {"Content-Type": "application/json", "User-Agent": "meterbook", **headers}

    def parts() -> Generator[Any]:
        try:
            if (address := parse_url(url)).scheme not in ("http", "https") or not address.host:
                raise LocationValueError
            with nullcontext(direct) if direct else _way_to(address) as pool:
                got = pool.request(method, url, body, headers=sent, timeout=seconds, **_AS_IT_COMES)
                with closing(got):
                    yield got.status, got.headers, got.get_redirect_location()
                    while chunk := got.read(_CHUNK_BYTES, decode_content=False):
                        yield chunk
        except LocationValueError:
            problem = "the address, and any HTTP proxy's, must be an http or https URL"
            raise BadInput(problem) from None
        except HTTPError as error:
            cause = error.__cause__ or error
            raise Unavailable(f"{address.netloc} cannot be reached: {describe(cause)}") from cause
        except ValueError:
            raise BadInput("the key or token cannot be sent in a header") from None

    status, received, moved_to = next(chunks := parts())
    return Streamed(status, received, moved_to or None, chunks)


def _way_to(address: Url) -> PoolManager:
    """Through the environment's HTTP proxy, unless the host is this machine or in `no_proxy`."""
    host, named = (address.host or "").strip("[]."), getproxies().get(address.scheme or "")
    is_local = host.rpartition(".")[2] == "localhost"
    with suppress(ValueError):
        is_local = ip_address(host).is_loopback or ip_address(host).is_unspecified
    if not named or is_local or proxy_bypass(address.netloc or ""):
        return PoolManager()
    proxy = parse_url(named if "://" in named else f"http://{named}")
    signing_in = make_headers(proxy_basic_auth=unquote(proxy.auth)) if proxy.auth else None
    return ProxyManager(proxy._replace(auth=None).url, proxy_headers=signing_in)

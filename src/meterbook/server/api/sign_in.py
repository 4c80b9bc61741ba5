"""Who a request is from: a bearer token, or the dashboard's session cookie."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from anyio import to_thread
from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response

from meterbook.books.access import sign_ins
from meterbook.books.access.tokens import authenticate
from meterbook.core.errors import BadInput, Forbidden, TooManyAttempts, Unauthorized
from meterbook.core.scope import Scope
from meterbook.core.times import MINUTE_MS, SECOND_MS
from meterbook.ops.keys import holder_of
from meterbook.server.api.admission import Bodies
from meterbook.server.api.answers import error_response, json_response
from meterbook.server.api.inputs import read_body
from meterbook.server.api.node import Node

# A page of another origin cannot add a header without asking first, and it is never allowed.
# SameSite alone would let in another port or subdomain of the same site.
PAGE_HEADER = "x-meterbook-page"
FAILURES_A_MINUTE_MAX = 5
_ADDRESSES_MAX = 10_000
_BODY_BYTES_MAX = 4_096


class Credentials(Struct, forbid_unknown_fields=True):
    token: str | None = None
    code: str | None = None


def scope_of(node: Node, request: Request) -> Scope:
    secret = request.cookies.get(_cookie_name(request))
    if secret and "authorization" not in request.headers:
        _require_own_page(request)
        return sign_ins.signed_in_scope(node.db, node.settings, secret, node.clock())
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Unauthorized("send a token as Authorization: Bearer TOKEN")
    return authenticate(node.db, node.settings, token.strip())


class SignIn:
    def __init__(self, node: Node, bodies: Bodies) -> None:
        self._node, self._bodies = node, bodies
        self._attempts_ms: OrderedDict[str, list[int]] = OrderedDict()

    async def check(self, request: Request) -> Response:
        """Say whether the caller is signed in.

        Not being so is no error, as every visit begins so.
        """
        try:
            await to_thread.run_sync(scope_of, self._node, request)
        except Unauthorized:
            return json_response(False)
        except Exception as error:
            return error_response(error, request.url.path)
        return json_response(True)

    async def begin(self, request: Request) -> Response:
        try:
            _require_own_page(request)
            async with self._bodies.receive(request, _BODY_BYTES_MAX) as body:
                given = read_body(body, "", Credentials, _BODY_BYTES_MAX)
            with self._attempt(request.client.host if request.client else ""):
                secret = await to_thread.run_sync(self._admit, given)
        except Exception as error:
            return error_response(error, request.url.path)
        return _with_cookie(request, secret)

    async def end(self, request: Request) -> Response:
        try:
            _require_own_page(request)
            if secret := request.cookies.get(_cookie_name(request)):
                await to_thread.run_sync(sign_ins.sign_out, self._node.db, secret)
        except Exception as error:
            return error_response(error, request.url.path)
        return _with_cookie(request, "")

    def _admit(self, given: Credentials) -> str:
        node = self._node
        if given.code:
            return sign_ins.sign_in_by_link(node.db, given.code, node.clock())
        if given.token:
            token = given.token.strip()
            try:
                return sign_ins.sign_in_by_token(node.db, node.settings, token, node.clock())
            except Unauthorized:
                if not (
                    node.settings.key_sign_in
                    and (holder := holder_of(node.db, token, node.clock()))
                ):
                    raise
                return sign_ins.sign_in_by_key(node.db, holder, token, node.clock())
        raise BadInput("token: is required")

    @contextmanager
    def _attempt(self, address: str) -> Iterator[None]:
        """An attempt counts as failed until it succeeds, so sending many at once gains nothing."""
        now_ms = self._node.clock()
        attempts = self._attempts_ms.setdefault(address, [])
        attempts[:] = [at_ms for at_ms in attempts if now_ms - at_ms < MINUTE_MS]
        self._attempts_ms.move_to_end(address)
        if len(self._attempts_ms) > _ADDRESSES_MAX:
            self._attempts_ms.popitem(last=False)
        if len(attempts) >= FAILURES_A_MINUTE_MAX:
            raise TooManyAttempts("too many attempts have failed; wait a minute")
        attempts.append(now_ms)
        yield
        if now_ms in attempts:
            attempts.remove(now_ms)


def _require_own_page(request: Request) -> None:
    site = request.headers.get("sec-fetch-site", "same-origin")
    if PAGE_HEADER not in request.headers or site != "same-origin":
        raise Forbidden("a session serves only the dashboard's own page; send a token instead")


def _cookie_name(request: Request) -> str:
    """Browsers share cookies among a host's ports, where another installation may be."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"meterbook_{port}" if port.isascii() and port.isdigit() else "meterbook"


def _with_cookie(request: Request, secret: str) -> Response:
    response = json_response(None)
    # The page's own origin tells of TLS even when that ends at a proxy in front.
    is_secure = request.headers.get("origin", request.url.scheme).startswith("https")
    set_cookie(response, request, secret, is_secure)
    return response


def set_cookie(response: Response, request: Request, secret: str, is_secure: bool) -> None:
    seconds = sign_ins.SIGN_IN_MS // SECOND_MS if secret else 0
    response.set_cookie(
        _cookie_name(request), secret, seconds, secure=is_secure, httponly=True, samesite="strict"
    )

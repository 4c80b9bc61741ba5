"""Single sign-on with OpenID Connect: the code flow with PKCE, through Authlib."""

import logging
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

import msgspec
from anyio import to_thread
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from meterbook.books.access import sign_ins
from meterbook.books.access.sso import Person, check_sso_settings, has_left, person_in
from meterbook.books.owners.directory import Change, Changes, is_offboarded, store_changes
from meterbook.books.owners.teams import read_teams
from meterbook.core.errors import BadInput, Conflict, Forbidden
from meterbook.core.scope import Scope
from meterbook.core.text import describe
from meterbook.server.api.answers import json_response
from meterbook.server.api.node import Node
from meterbook.server.api.sign_in import set_cookie
from meterbook.storage.transaction import Transaction
from meterbook.transport.fetching import fetch

_COOKIE = "meterbook_sso"
_CALLBACK = "/ui/sso/callback"
_FLOW_SECONDS = 600
_TIMEOUT_SECONDS = 15
_ALGORITHMS = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512"]
_REMEDIES = {
    "no_account": "the claim that oidc_account_claim names is missing, or is no plain text",
    "unverified": "neither email_verified nor, from Entra ID, the optional xms_edov is true",
    "too_many_groups": "the provider left the groups out; have it send only the assigned ones",
}

_log = logging.getLogger(__name__)


class SingleSignOn:
    """A flow's secrets are in the browser's own cookie, so any node can finish it."""

    def __init__(self, node: Node) -> None:
        self._node = node
        check_sso_settings(node.settings)

    async def is_offered(self, _: Request) -> Response:
        return json_response(bool(self._node.settings.oidc_issuer))

    async def begin(self, request: Request) -> Response:
        return await to_thread.run_sync(self._answer, self._begin, request)

    async def finish(self, request: Request) -> Response:
        response = await to_thread.run_sync(self._answer, self._finish, request)
        response.delete_cookie(_COOKIE)
        return response

    def _answer(self, step: Callable[[Request, str], Response], request: Request) -> Response:
        """The page is told only a word for what went wrong. The log has the cause."""
        home = (self._node.settings.public_url or str(request.base_url)).rstrip("/")
        try:
            return step(request, home)
        except Forbidden as refusal:
            if (problem := str(refusal)) in _REMEDIES:
                _log.warning("single sign-on was refused", extra={"cause": _REMEDIES[problem]})
        except Exception as error:
            _log.warning("single sign-on failed", extra={"cause": describe(error)})
            problem = "failed"
        return RedirectResponse(f"{home}/#/sign-in?problem={problem}", 303)

    def _begin(self, _: Request, home: str) -> Response:
        from authlib.common.urls import add_params_to_uri
        from authlib.oauth2.rfc7636 import create_s256_code_challenge

        state, nonce, verifier = flow = [secrets.token_urlsafe(48) for _ in range(3)]
        settings, challenge = self._node.settings, create_s256_code_challenge(verifier)
        asked = {"client_id": settings.oidc_client_id or "", "redirect_uri": home + _CALLBACK}
        asked |= {"response_type": "code", "scope": settings.oidc_scopes, "state": state}
        asked |= {"nonce": nonce, "code_challenge": challenge, "code_challenge_method": "S256"}
        url = add_params_to_uri(self._provider()["authorization_endpoint"], asked)
        response = RedirectResponse(url, 303)
        # It must come back with the provider's redirect, so it cannot be SameSite=Strict.
        response.set_cookie(
            _COOKIE, ".".join(flow), _FLOW_SECONDS, secure=home.startswith("https"), httponly=True
        )
        return response

    def _finish(self, request: Request, home: str) -> Response:
        node = self._node
        given = request.query_params
        flow = request.cookies.get(_COOKIE, "").split(".")
        if len(flow) != 3 or not secrets.compare_digest(
            flow[0].encode(), given.get("state", "").encode()
        ):
            raise Forbidden("expired")
        if "code" not in given:
            raise Forbidden("denied")
        person = person_in(self._claims(given["code"], flow[1], flow[2], home), node.settings)
        with node.db.write() as tx:
            spellings = {person.account_id, person.as_written}
            if any(is_offboarded(tx, node.settings.oidc_org, each) for each in spellings):
                raise Forbidden("no_role")
            self._update_directory(tx, person)
        if person.scope is None:
            raise Forbidden("no_role")
        secret = sign_ins.sign_in_as(
            node.db, person.scope, node.settings.oidc_org, person.account_id, node.clock()
        )
        response = RedirectResponse(f"{home}/", 303)
        set_cookie(response, request, secret, is_secure=home.startswith("https"))
        return response

    def _update_directory(self, tx: Transaction, person: Person) -> None:
        """Someone who has left their team's group leaves the team, even with no role now."""
        settings = self._node.settings
        present = read_teams(tx, settings.oidc_org).latest.get(person.account_id, "")
        is_out = has_left(person, present, settings)
        if person.scope or is_out:
            team = person.team or ("" if is_out else None)
            change = Change("account", person.account_id, person.name, team)
            by = Scope("service", actor="single sign-on")
            store_changes(tx, by, settings.oidc_org, Changes([change]), self._node.clock)

    def _claims(self, code: str, nonce: str, verifier: str, home: str) -> dict[str, Any]:
        from authlib.oauth2.auth import ClientAuth
        from authlib.oidc.core import CodeIDToken
        from joserfc import jwt
        from joserfc.jwk import KeySet

        provider, settings = self._provider(), self._node.settings
        client_id, secret = settings.oidc_client_id or "", settings.oidc_client_secret
        client = ClientAuth(client_id, secret, "client_secret_basic" if secret else "none")
        grant = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        form = urlencode(grant | {"redirect_uri": home + _CALLBACK})
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        url, signed, form = client.prepare("POST", provider["token_endpoint"], headers, form)
        answer = _json_at(url, signed, form.encode())
        keys = KeySet.import_key_set(_json_at(provider["jwks_uri"], {}))
        token = jwt.decode(answer["id_token"], keys, _ALGORITHMS)
        checks: Any = {"iss": {"values": [provider["issuer"]]}, "aud": {"values": [client_id]}}
        expected = {"nonce": nonce, "client_id": client_id, "access_token": answer["access_token"]}
        CodeIDToken(token.claims, token.header, checks, expected).validate(leeway=120)
        about = {}
        # Some providers give the e-mail and the groups only here.
        if url := provider.get("userinfo_endpoint"):
            with suppress(Conflict, msgspec.DecodeError):
                about = _json_at(url, {"Authorization": f"Bearer {answer['access_token']}"})
        return {**(about if about.get("sub") == token.claims["sub"] else {}), **token.claims}

    def _provider(self) -> Any:
        issuer = (self._node.settings.oidc_issuer or "").rstrip("/")
        provider = _json_at(f"{issuer}/.well-known/openid-configuration", {})
        if provider["issuer"].rstrip("/") != issuer:
            raise BadInput(f"oidc_issuer: the provider calls itself {provider['issuer']}")
        return provider


def _json_at(url: str, headers: Mapping[str, str], form: bytes | None = None) -> Any:
    status, body = fetch(url, {"Accept": "application/json", **headers}, form, _TIMEOUT_SECONDS)
    if status != 200:
        raise Conflict(f"the provider answered {status}: {body[:200]!r}")
    return msgspec.json.decode(body)

"""Against a real OpenID provider on loopback, which requires PKCE."""

import re
import socket
import ssl
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urljoin

import httpx2
import pytest
import trustme

from tests.support.harness import pick

PAGE = {"X-Meterbook-Page": "1"}
SETTINGS = {
    "oidc_client_id": "meterbook",
    "oidc_client_secret": "secret",
    "oidc_roles": "staff=user,finance=viewer,leads=lead,ops=admin,root=service",
    "oidc_teams": "red-team=red",
}


@pytest.fixture
def engine():
    return "sqlite"


@pytest.fixture(scope="module")
def issuer():
    script = Path(__file__).parents[2] / "support" / "oidc_provider.mjs"
    with subprocess.Popen(
        ["node", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as provider:
        try:
            yield provider.stdout.readline().strip()
        finally:
            provider.terminate()


def sign_in(browser, issuer, tamper=str, **claims):
    """The answer to the browser's return from the provider."""
    claims = {"email": "Ana@example.com", "email_verified": True, "name": "Ana"} | claims
    claims = {name: value for name, value in claims.items() if value is not None}
    redirect = str(browser.base_url.join("/ui/sso/callback"))
    with httpx2.Client() as at_provider:
        at_provider.put(f"{issuer}/person", json={"claims": claims, "redirect": redirect})
        url = browser.get("/ui/sso", follow_redirects=False).headers["location"]
        while not url.startswith(redirect):
            url = urljoin(issuer, at_provider.get(urljoin(issuer, url)).headers["location"])
    return browser.get(tamper(url), follow_redirects=False)


@pytest.mark.parametrize(
    ("groups", "viewer"),
    [
        (["staff"], ("user", "ana@example.com", "")),
        (["staff", "finance"], ("viewer", "", "")),
        (["leads", "red-team"], ("viewer", "", "red")),
        (["ops", "staff"], ("admin", "", "")),
        (["root"], ("service", "", "")),
    ],
)
def test_groups_give_a_role_until_the_person_is_offboarded(open_with, issuer, groups, viewer):
    books = open_with(oidc_issuer=issuer, **SETTINGS)

    sign_in(books.client, issuer, groups=groups)

    assert (
        pick(books.client.get("/ui/viewer", headers=PAGE).json(), "role account_id team") == viewer
    )
    assert [pick(s, "by account_id") for s in books.all("/v1/sign-ins")] == [
        ("sso", "ana@example.com")
    ]
    books.post("/v1/accounts/offboard", account_id="ana@example.com")
    assert books.client.get("/ui/viewer", headers=PAGE).status_code == 401
    assert sign_in(books.client, issuer, groups=groups).headers["location"].endswith("=no_role")


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"groups": ["strangers"]}, "no_role"),
        ({"groups": ["leads"]}, "no_role"),
        ({"email_verified": False, "xms_edov": True}, "unverified"),
        ({"email_verified": None}, "unverified"),
        ({"groups": None, "hasgroups": True}, "too_many_groups"),
        ({"tamper": lambda url: url.replace("state=", "state=x")}, "expired"),
        ({"tamper": lambda url: url.replace("code=", "code=x")}, "failed"),
    ],
)
def test_nobody_else_gets_in(open_with, issuer, given, problem):
    books = open_with(oidc_issuer=issuer, **SETTINGS)

    answer = sign_in(books.client, issuer, **{"groups": ["ops"]} | given)

    assert answer.headers["location"].endswith(f"#/sign-in?problem={problem}")
    assert books.all("/v1/sign-ins") == []


def test_a_role_outlasts_its_group_by_an_hour_at_most(open_with, issuer):
    books = open_with(oidc_issuer=issuer, **SETTINGS)

    def role_after(minutes):
        books.now_ms += minutes * 60_000
        role = books.client.get("/ui/viewer", headers=PAGE).json().get("role")
        return role, len(books.all("/v1/sign-ins"))

    sign_in(books.client, issuer, groups=["ops", "staff"])
    assert [role_after(59), role_after(1)] == [("admin", 1), (None, 0)]
    sign_in(books.client, issuer, groups=["staff"])
    assert role_after(0) == ("user", 1)
    assert books.post("/v1/accounts/offboard", account_id="ana@example.com")["sign_ins"] == 1


def test_entra_ids_claims(open_with, issuer):
    def person(claim="email", roles="*=user,ops=admin", **claims):
        own = {"oidc_account_claim": claim, "oidc_roles": roles, "oidc_teams": ""}
        books = open_with(oidc_issuer=issuer, **SETTINGS | own)
        went = sign_in(books.client, issuer, email_verified=None, **claims).headers["location"]
        if problem := went.partition("problem=")[2]:
            return problem
        return pick(books.client.get("/ui/viewer", headers=PAGE).json(), "role account_id")

    overage = {
        "xms_edov": True,
        "_claim_names": {"groups": "src1"},
        "_claim_sources": {"src1": {"endpoint": f"{issuer}/getMemberObjects"}},
    }

    assert person(xms_edov=True, groups=["ops"]) == ("admin", "")
    assert person("preferred_username", preferred_username="Ana@X.com") == ("user", "ana@x.com")
    assert person("oid", oid="AbC") == ("user", "AbC")
    assert person(roles="*=user", **overage) == ("user", "ana@example.com")
    assert [person(**overage), person(xms_edov=False)] == ["too_many_groups", "unverified"]


def test_leaving_a_group_clears_its_team_but_not_one_that_an_admin_chose(open_with, issuer):
    books = open_with(oidc_issuer=issuer, **SETTINGS)

    def teams_after(*groups):
        sign_in(books.client, issuer, groups=groups)
        return [entry["team"] for entry in books.all("/v1/directory")]

    assert teams_after("red-team") == []
    assert [teams_after("staff", "red-team"), teams_after("staff")] == [["red"], [""]]
    assert [teams_after("leads", "red-team"), teams_after("leads")] == [["red"], [""]]
    books.post("/v1/directory", entries=[{"kind": "account", "id": "ana@example.com", "team": "x"}])
    assert teams_after("staff") == ["x"]


def test_behind_a_proxy_that_ends_tls(serve, issuer):
    authority, ours, theirs = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.create_default_context(),
    )
    authority.issue_cert("127.0.0.1").configure_cert(ours)
    authority.configure_trust(theirs)
    with ours.wrap_socket(socket.create_server(("127.0.0.1", 0)), server_side=True) as front:
        public = f"https://127.0.0.1:{front.getsockname()[1]}"
        given = SETTINGS | {"oidc_issuer": issuer, "public_url": public}
        server = serve(**{f"METERBOOK_{name.upper()}": value for name, value in given.items()})
        threading.Thread(
            target=relay, args=[front, int(server.url.rpartition(":")[2])], daemon=True
        ).start()

        with httpx2.Client(
            base_url=public, verify=theirs, headers={"Connection": "close"}
        ) as browser:
            answer = sign_in(browser, issuer, groups=["finance"])
            viewer = browser.get("/ui/viewer", headers=PAGE).json()
            server.delete(f"/v1/sign-ins/{server.all('/v1/sign-ins')[0]['id']}")
            ended = browser.get("/ui/viewer", headers=PAGE)
        front.shutdown(socket.SHUT_RDWR)

    assert (answer.headers["location"], viewer["role"], ended.status_code) == (
        f"{public}/",
        "viewer",
        401,
    )
    assert re.search("HttpOnly.*Secure", answer.headers.get_list("set-cookie")[0])


def relay(front, port):
    """One request on each connection."""
    with suppress(OSError):
        while True:
            with front.accept()[0] as client, socket.create_connection(("127.0.0.1", port)) as back:
                back.sendall(client.recv(65_536))
                while part := back.recv(65_536):
                    client.sendall(part)

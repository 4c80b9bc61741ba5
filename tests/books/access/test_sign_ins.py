from hashlib import sha256

import pytest

from meterbook.books.access.sign_ins import create_link
from meterbook.books.access.tokens import TokenRequest
from tests.support.harness import SERVICE_TOKEN, call

PAGE = {"X-Meterbook-Page": "1"}
MINUTE = 60_000


def sign_in(books, headers=PAGE, **given):
    return books.client.post("/ui/session", json=given, headers=headers)


def read(books, headers=PAGE, **params):
    return books.client.get("/v1/stats/overview", headers=headers, params=params).status_code


def code_for(books, role="admin", **fields):
    return create_link(books.db, TokenRequest(role, **fields), books.now_ms).partition("code=")[2]


def test_a_session_is_a_guarded_cookie_that_lasts_a_week(books):
    cookie = sign_in(books, token=SERVICE_TOKEN).headers["set-cookie"]
    stored = books.stored_text()

    assert {"HttpOnly", "SameSite=strict"} <= set(cookie.split("; "))
    assert not any(
        secret in stored for secret in (SERVICE_TOKEN, books.client.cookies["meterbook"])
    )
    books.now_ms += 7 * 24 * 60 * MINUTE - 1
    assert read(books) == 200
    books.now_ms += 1
    assert read(books) == 401
    behind_tls = sign_in(books, PAGE | {"Origin": "https://books.test"}, token=SERVICE_TOKEN)
    assert "Secure" in behind_tls.headers["set-cookie"]


@pytest.mark.parametrize(
    "headers",
    [{}, PAGE | {"Sec-Fetch-Site": "same-site"}, PAGE | {"Sec-Fetch-Site": "cross-site"}],
)
def test_another_site_cannot_use_begin_or_end_a_session(books, headers):
    sign_in(books, token=SERVICE_TOKEN)
    top_up = {"entry_id": "e", "kind": "topup", "amount_micros": 1, "account_id": "a"}

    statuses = [
        read(books, headers),
        books.client.post("/v1/ledger/entries", json=top_up, headers=headers).status_code,
        sign_in(books, headers, token=SERVICE_TOKEN).status_code,
        books.client.delete("/ui/session", headers=headers).status_code,
    ]

    assert (statuses, read(books), books.balances()) == ([403] * 4, 200, {})


def test_a_session_holds_on_every_node_until_it_is_signed_out(books, open_with):
    other = open_with()
    sign_in(books, token=SERVICE_TOKEN)
    other.client.cookies = {"meterbook": books.client.cookies["meterbook"]}
    assert read(other) == 200

    books.client.delete("/ui/session", headers=PAGE)

    assert read(other) == 401


def test_a_session_ends_with_its_token(books, open_with):
    sign_in(books, token=SERVICE_TOKEN)
    changed = open_with(service_token="another-service-token")
    changed.client.cookies = {"meterbook": books.client.cookies["meterbook"]}
    assert read(changed) == 401

    made = books.post("/v1/tokens", role="admin", org_id="default")
    sign_in(books, token=made["token"])
    assert (read(books), read(books, org_id="b")) == (200, 403)
    books.request("DELETE", f"/v1/tokens/{made['id']}")
    assert read(books) == 401


def test_a_link_works_once_for_a_quarter_of_an_hour_and_is_no_cookie(books):
    used, late = code_for(books, "user", account_id="ana"), code_for(books)
    books.client.cookies = {"meterbook": late}
    assert read(books) == 401
    books.client.cookies.clear()

    assert [sign_in(books, code=used).status_code for _ in range(2)] == [204, 401]
    assert (read(books), read(books, account="bo")) == (200, 403)
    books.now_ms += 15 * MINUTE
    assert sign_in(books, code=late).status_code == 401


def test_five_failures_a_minute(books):
    assert {sign_in(books, token=SERVICE_TOKEN).status_code for _ in range(6)} == {204}
    assert [sign_in(books, token="wrong").status_code for _ in range(6)] == [401] * 5 + [429]
    assert sign_in(books, token=SERVICE_TOKEN).status_code == 429
    books.now_ms += MINUTE
    assert sign_in(books, token=SERVICE_TOKEN).status_code == 204


def test_the_dashboards_own_routes_keep_the_roles(books):
    books.send(
        call("a", books.now_ms, account_id="ana", output_tokens=1),
        call("b", books.now_ms, account_id="bo", model="HIDDEN", billable_amount="1"),
        call("c", org_id="HIDDEN"),
    )
    ana, sender = books.as_("user", account_id="ana"), books.as_("ingest")

    assert "HIDDEN" not in str([ana.get("/ui/viewer"), ana.get("/ui/stacks", by="model")])
    for params in ({"by": "upstream"}, {"measure": "total_tokens"}, {"org_id": "HIDDEN"}):
        assert ana.refusal("GET", "/ui/stacks", **{"by": "model"} | params)[0] == 403
    assert sender.refusal("GET", "/ui/viewer")[0] == 403
    assert sign_in(books, token=sender.headers["Authorization"][7:]).status_code == 403


def test_the_command_prints_a_link(cli, open_with):
    books = open_with()
    ran = cli(
        "tokens", "link", "--role", "user", "--account", "ana", "--url", "https://books.test/"
    )

    address, _, code = ran.out.strip().partition("?code=")
    assert (address, sign_in(books, code=code).status_code) == ("https://books.test/#/sign-in", 204)
    assert books.client.get("/ui/viewer", headers=PAGE).json()["account_id"] == "ana"


def test_a_key_from_a_proxys_file_signs_in_until_its_token_changes(open_with):
    def use(sender, token, key="vk-ana"):
        books.now_ms += MINUTE
        digest = sha256(token.encode()).hexdigest()
        told = {"virtual_key_id": key, "virtual_key_hash": digest, "source_id": "proxy@host"}
        sender.collect(call(f"{token} {key}", books.now_ms, **told))
        books.project()

    def key_of(token):
        books.now_ms += MINUTE
        if sign_in(books, token=token).status_code == 204:
            return books.client.get("/ui/viewer", headers=PAGE).json()["key"]
        return None

    books = open_with(key_sign_in=True)
    ingest = books.as_("ingest")

    use(ingest, "first")
    assert (key_of("first"), key_of("vk-ana")) == ("vk-ana", None)
    use(books, "second")
    assert (key_of("first"), key_of("second")) == (None, "vk-ana")
    # An ingest token may read nothing, so it cannot make itself the holder of another's key.
    use(ingest, "mine")
    assert key_of("mine") is None

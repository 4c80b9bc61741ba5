"""The org's keys: from files and in lists, their rests, and the objects that they make."""

import json
from hashlib import sha256

import pytest
from prometheus_client.parser import text_string_to_metric_families

from meterbook.proxy.provider_keys import Keyring, provider_key
from tests.protocols import replies as r
from tests.support.processes import wait_until
from tests.support.upstream import plain

CHAT = "/openai/v1/chat/completions"
VERTEX = "/v1/projects/p/locations/global/publishers"
ASKED = {"model": "m"}


@pytest.fixture
def start(start_proxy, upstream):
    def start(*more, **keys):
        usual = {"name": "openai", "protocol": "openai", "base_url": upstream.url}
        proxy = start_proxy(
            upstreams=[usual | keys, *(usual | each for each in more)],
            keys=[{"id": "k", "token": "virtual", "account_id": "ana"}],
            env={name.upper(): name for name in "abcs"},
        )
        proxy.client.headers["Authorization"] = "Bearer virtual"
        return proxy

    return start


def keys_seen(upstream):
    seen = "".join(each.headers["Authorization"].removeprefix("Bearer ") for each in upstream.seen)
    upstream.seen.clear()
    return seen


def metric(proxy, name, **labels):
    families = text_string_to_metric_families(proxy.client.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return next(s.value for s in samples if (s.name, s.labels) == (name, labels))


def test_calls_are_spread_and_a_key_that_is_turned_away_rests(start, upstream):
    def ask(*replies):
        upstream.replies += replies
        status = proxy.client.post(CHAT, json=ASKED).status_code
        assert upstream.replies == []
        return status, keys_seen(upstream)

    spare = {"name": "spare", "api_key_env": "S"}
    proxy = start(spare, api_key_env=["A", "B", "C"], failover=["spare"])
    fine, busy, wrong = plain(r.CHAT), plain({}, 429, **{"Retry-After": "600"}), plain({}, 401)

    assert [ask(fine)[1] for _ in range(3)] == ["a", "b", "c"]
    assert ask(plain({}, 400)) == (400, "a")
    assert ask(plain({}, 500), fine) == (200, "bs")
    assert ask(busy, plain({}, 429, **{"Retry-After": "0"}), fine) == (200, "cab")
    assert sorted(ask(fine)[1] for _ in range(4)) == ["a", "a", "b", "b"]
    assert ask(wrong, wrong, fine) in [(200, "abs"), (200, "bas")]
    assert ask(wrong) == (401, "s")
    assert ask(fine) == (200, "s")

    retried = proxy.events(18)[6:9]
    assert len({event["request_id"] for event in retried}) == 1
    assert [e["real_key_hash"] for e in retried] == [
        sha256(k).hexdigest() for k in (b"c", b"a", b"b")
    ]
    kinds = ("auth", "rate_limit", "request", "server", "connection")
    errors = [metric(proxy, "proxy_errors_total", upstream="openai", kind=kind) for kind in kinds]
    assert errors == [2, 2, 1, 1, 0]
    assert metric(proxy, "proxy_calls_total", upstream="openai") == 14
    assert metric(proxy, "proxy_latency_seconds_bucket", upstream="spare", le="+Inf") == 4
    assert metric(proxy, "proxy_keys_resting", upstream="openai") == 3


@pytest.mark.parametrize(
    ("retry_after", "rests"),
    [
        ("0", False),
        ("0.5e", True),
        ("", True),
        ("9" * 400, True),
        ("Wed, 21 Oct 2015 07:28:00 GMT", False),
        ("Fri, 01 Jan 2100 00:00:00 GMT", True),
    ],
)
def test_retry_after_is_seconds_or_a_date(retry_after, rests):
    first, second = provider_key("A", "a"), provider_key("B", "b")
    ring = Keyring(f"upstream {retry_after}", [first, second])

    ring.note(first, 429, {"retry-after": retry_after})

    assert ring.awake(0) == ([second] if rests else [first, second])


def test_an_object_stays_with_its_key_though_the_file_is_renewed(start, upstream, tmp_path):
    def ask(method, path, *documents, **options):
        upstream.replies += map(plain, documents)
        reply = proxy.client.request(method, f"/openai/v1/{path}", **options)
        assert (reply.status_code, upstream.replies) == (200, [])
        return reply.json()

    def page(*ids):
        return {"object": "list", "data": [{"id": each} for each in ids], "has_more": False}

    (tmp_path / "one").write_text("a\n")
    (tmp_path / "two").write_bytes(b"\xef\xbb\xbfb\r\n")
    proxy = start(api_key_file=["one", "two"])
    line = json.dumps({"custom_id": "1", "url": "/v1/chat/completions", "body": ASKED})
    for name in ("f1", "f2"):
        ask("POST", "files", {"id": name}, files={"file": line}, data={"purpose": "batch"})
    for name in ("r1", "r2"):
        ask("POST", "responses", r.RESPONSE | {"id": name}, json=ASKED)
    assert keys_seen(upstream) == "abab"

    (tmp_path / "two").write_text("c")
    for _ in range(2):
        ask("GET", "files/f2", {"id": "f2"})
        ask("POST", "responses", r.RESPONSE, json=ASKED | {"previous_response_id": "r2"})
    ask("GET", "responses/r1", r.RESPONSE | {"id": "r1"})
    assert keys_seen(upstream) == "cccca"

    first = ask("GET", "files?limit=1", page("f1"), page("f2"))
    second = ask("GET", "files?limit=1&after=f1", page("f1"), page("f2"))
    assert [(p["data"], p["has_more"]) for p in (first, second)] == [
        ([{"id": "f1"}], True),
        ([{"id": "f2"}], False),
    ]
    assert not any("after" in each.path for each in upstream.seen)
    assert keys_seen(upstream) == "acac"

    # The proxy fetches the batch and its results itself.
    batch = {"id": "b", "object": "batch", "status": "in_progress"}
    upstream.replies += map(
        plain, [batch, batch | {"status": "completed", "output_file_id": "out"}, {}]
    )
    asked = {"input_file_id": "f2", "endpoint": "/v1/chat/completions"}
    assert proxy.client.post("/openai/v1/batches", json=asked).status_code == 200
    wait_until(lambda: len(upstream.seen) == 3 and not upstream.replies)
    ask("GET", "files/out", {"id": "out"})
    assert keys_seen(upstream) == "cccc"

    (tmp_path / "two").write_text("")
    ask("GET", "files/f2", {"id": "f2"})
    assert keys_seen(upstream) == "c"
    assert proxy.health()["config"] == "upstream openai: api_key_file[1] is empty"


def test_when_every_key_rests_the_first_to_wake_is_tried(start, upstream):
    proxy = start(api_key_env=["A", "B"])
    upstream.replies += [plain({}, 429, **{"Retry-After": n}) for n in ("600", "300")]
    upstream.replies.append(plain(r.CHAT))

    answers = [proxy.client.post(CHAT, json=ASKED) for _ in range(2)]

    assert [(a.status_code, a.headers.get("retry-after")) for a in answers] == [
        (429, "300"),
        (200, None),
    ]
    assert keys_seen(upstream) == "abb"


def test_vertex_gets_a_bearer_unless_the_key_is_an_api_key(start, upstream, tmp_path):
    (tmp_path / "token").write_text("ya29.t")
    more = [{"name": n, "protocol": n, "api_key_file": "token"} for n in ("anthropic", "gemini")]
    proxy, gemini = start(*more), f"/gemini{VERTEX}/google/models/m:generateContent"
    upstream.replies += [plain({})] * 3

    proxy.client.post(f"/anthropic{VERTEX}/anthropic/models/m:rawPredict", json={})
    proxy.client.post(gemini, json={})
    (tmp_path / "token").write_text("AIzaKey")
    proxy.client.post(gemini, json={})

    names = ("authorization", "x-api-key", "x-goog-api-key")
    assert [tuple(map(seen.headers.get, names)) for seen in upstream.seen] == [
        ("Bearer ya29.t", None, None),
        ("Bearer ya29.t", None, None),
        (None, None, "AIzaKey"),
    ]

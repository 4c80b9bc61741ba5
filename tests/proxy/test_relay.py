"""A real proxy process between a client and a mock provider."""

import gzip
import json
import socket
import ssl
import threading
import time
from hashlib import sha256

import httpx2
import pytest
import trustme

from tests.protocols import replies as r
from tests.support.harness import pick, sample_data
from tests.support.postgres import free_port
from tests.support.processes import wait_until
from tests.support.upstream import CUT, Reply, plain, sse

CHAT, MESSAGES = "/openai/v1/chat/completions", "/anthropic/v1/messages"
STREAMED = {"model": "asked", "stream": True}
KEY = {"id": "vk", "token": "virtual", "org_id": "acme", "account_id": "ana", "seat_id": "s1"}
AUTH = {"Authorization": "Bearer virtual"}


def outcome(event):
    names = ("request_status", "error_code", "usage_quality", "input_tokens", "output_tokens")
    return tuple(event.get(name) for name in names)


def raw_exchange(proxy, head):
    with socket.create_connection(("127.0.0.1", proxy.client.base_url.port)) as connection:
        connection.sendall(head.replace("\n", "\r\n").encode())
        return connection.recv(65_536).decode()


def test_recorded_replies_pass_byte_for_byte_and_reach_the_books(serve, start_proxy, upstream):
    cases = list(map(json.loads, sample_data("provider-replies.jsonl").read_bytes().splitlines()))
    server = serve()
    proxy = start_proxy(server.url)

    for case in cases:
        body = case["body"].encode()
        chunks = [body[n : n + 211] for n in range(0, len(body), 211)]
        upstream.replies.append(Reply(chunks, case["status"], case["content_type"]))
        request = case["request"] | {"stream_options": {"include_usage": True}}
        path = f"/{case['protocol'].partition('_')[0]}{case['path']}"
        response = proxy.client.post(
            path, json=request, headers={"X-Meterbook-Project": case["id"]}
        )
        assert (response.status_code, response.content) == (case["status"], body)
    proxy.stop()
    server.catch_up()

    booked = {
        request["project"]: request
        for request in server.get("/v1/stats/events", limit=500)["items"]
    }
    for case in cases:
        request, expected = booked.pop(case["id"]), case["expected"]
        if expected:
            # The expected counts leave out an advisor's, whose model is another.
            own = [
                e
                for e in request["executions"]
                if e["event_id"].count("-") == 1 or "-p" in e["event_id"]
            ]
            counts = {name: sum(e[name] for e in own) for name in expected if name != "model"}
            assert counts | {"model": own[-1]["model"]} == expected
            assert request["model"] == expected["model"]
        else:
            assert pick(request, "outcome quality") == ("failed", "unmeasured")
    assert booked == {}


def test_any_method_path_and_body_go_through_unchanged(start_proxy, upstream):
    proxy, big = start_proxy(), bytes(range(256)) * 2**18  # 64 MiB
    moved = {"Location": f"{upstream.url}/elsewhere", "Set-Cookie": "a=1", "X-RateLimit-Left": "9"}
    zipped = gzip.compress(json.dumps(r.CHAT).encode())
    upstream.replies += [
        plain({}, 307, **moved),
        Reply([zipped], 200, "x/y", {"Content-Encoding": "gzip"}),
    ]
    headers = {"x-api-key": "sk-own", "anthropic-beta": "b", "X-Meterbook-Project": "site"}

    first = proxy.client.put("/anthropic/v1/a%2Fb?x=%20&key=own&x=2", content=big, headers=headers)
    with httpx2.stream("POST", proxy.url + CHAT, headers={"Accept-Encoding": "br, gzip"}) as second:
        assert b"".join(second.iter_raw()) == zipped

    put, post = upstream.seen
    assert (put.method, put.path, put.body == big) == ("PUT", "/v1/a%2Fb?x=%20&key=own&x=2", True)
    assert pick(put.headers, "x-api-key anthropic-beta X-Meterbook-Project") == (
        "sk-own",
        "b",
        None,
    )
    assert pick(post.headers, "Accept-Encoding Cookie Content-Type") == ("gzip", None, None)
    assert (first.status_code, first.headers["Location"]) == (307, moved["Location"])
    unread, chat = proxy.events(2)
    digest = sha256(b"sk-own").hexdigest()
    assert pick(unread, "org_id account_id virtual_key_id project") == (
        "default",
        digest,
        digest,
        "site",
    )
    assert (unread["quota_headers"], "input_tokens" in unread) == ({"x-ratelimit-left": "9"}, False)
    assert unread["request_id"] == first.headers["X-Meterbook-Request-Id"]
    assert outcome(chat) == ("success", None, None, 100, 20)
    assert "own" not in json.dumps(proxy.wal_lines()) + proxy.output().replace("/down", "")


def test_each_chunk_is_passed_on_as_it_arrives_and_usage_is_asked_for(start_proxy, upstream):
    upstreams = [{"name": "openai", "protocol": "openai", "base_url": upstream.url}]
    proxy = start_proxy(
        upstreams=[*upstreams, upstreams[0] | {"name": "shy", "include_usage": False}]
    )
    received = threading.Event()
    stream = sse(r.WORD, lambda _: received.wait(60), r.STOP, r.USAGE, "[DONE]")
    upstream.replies += [Reply(stream), Reply(stream), Reply(stream), Reply(sse(r.WORD, "[DONE]"))]

    with proxy.client.stream("POST", CHAT, json=STREAMED) as response:
        chunks = response.iter_raw()
        assert next(chunks) == stream[0]
        received.set()
        assert b"".join(chunks) == stream[2] + stream[4]
    off = proxy.client.post(
        CHAT, json=STREAMED | {"stream_options": {"include_usage": False, "x": 1}}
    )
    on = proxy.client.post(CHAT, json=STREAMED | {"stream_options": {"include_usage": True}})
    proxy.client.post("/shy/v1/chat/completions", json=STREAMED)

    assert (stream[3] in off.content, stream[3] in on.content) == (False, True)
    assert [json.loads(seen.body).get("stream_options") for seen in upstream.seen] == [
        {"include_usage": True},
        {"include_usage": True, "x": 1},
        {"include_usage": True},
        None,
    ]
    events = proxy.events(4)
    assert [event.get("input_tokens") for event in events] == [100, 100, 100, None]
    assert pick(events[0], "model requested_model") == ("m", "asked")
    assert 0 < events[0]["ttft_ms"] <= events[0]["latency_ms"]


def test_a_stream_that_goes_wrong_is_failed_and_nothing_is_guessed(start_proxy, upstream):
    proxy = start_proxy()
    overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "SECRET" * 700}}
    upstream.replies += [
        Reply(sse(r.WORD, {"error": {"message": "SECRET" * 700}})),
        Reply(sse(r.MESSAGE_START, overloaded)),
        Reply(sse(r.MESSAGE_START)),
        plain({"error": {"type": "api_error"}}, 500),
        Reply(sse(r.MESSAGE_START, CUT)),
    ]

    statuses = [
        proxy.client.post(path).status_code for path in (CHAT, MESSAGES, MESSAGES, MESSAGES)
    ]
    with pytest.raises(httpx2.RemoteProtocolError):
        proxy.client.post(MESSAGES)

    assert statuses == [200, 200, 200, 500]
    assert [outcome(event) for event in proxy.events(5)] == [
        ("error", "error", None, None, None),
        ("error", "overloaded_error", "partial", 1_000, 1),
        ("error", "incomplete_stream", "partial", 1_000, 1),
        ("error", "api_error", None, None, None),
        ("error", "connection_error", "partial", 1_000, 1),
    ]
    assert "SECRET" not in json.dumps(proxy.wal_lines())


def test_however_an_upstream_fails_the_call_ends_and_keeps_what_arrived(start_proxy, upstream):
    def break_the_framing(handler):
        handler.wfile.write(b"zz\r\n")

    proxy, gemini = start_proxy(), "/gemini/v1/models/g:streamGenerateContent"
    head_has_come = threading.Event()
    begun = r.CONTENT | {"candidates": [{"content": {}}]}
    long = sse(
        r.MESSAGE_START, *[{"type": "ping", "padding": "x" * 60_000}] * 200, r.MESSAGE_END[1]
    )
    upstream.replies += [
        Reply(sse(begun, b'{"error": {"status": "UNAVAILABLE"}}')),
        Reply(sse(r.WORD | {"choices": [{"finish_reason": "error"}]}, "[DONE]")),
        plain(r.CHAT, **{"X-Odd": "a\x01b"}),
        Reply(sse(r.MESSAGE_START, lambda _: head_has_come.wait(60), break_the_framing, CUT)),
        Reply([*long, CUT]),
    ]

    assert [proxy.client.post(path).status_code for path in (gemini, CHAT, CHAT)] == [200] * 3
    received = []
    for _ in range(2):
        with proxy.client.stream("POST", MESSAGES) as reply:
            head_has_come.set()
            with pytest.raises(httpx2.RemoteProtocolError):
                received.extend(time.sleep(0.002) or chunk for chunk in reply.iter_raw())

    assert b"".join(received).endswith(b"".join(long))
    assert [outcome(event) for event in proxy.events(5)] == [
        ("error", "UNAVAILABLE", "partial", 7, 3),
        ("error", "error", None, None, None),
        ("success", None, None, 100, 20),
        ("error", "connection_error", "partial", 1_000, 1),
        ("error", "connection_error", None, 1_000, 300),
    ]


def test_a_client_that_leaves_closes_the_upstream(start_proxy, upstream):
    proxy = start_proxy()
    upstream.replies += [
        Reply(sse(r.MESSAGE_START, upstream.until_hung_up)),
        Reply([b"".join(sse(r.MESSAGE_START, *r.MESSAGE_END)), upstream.until_hung_up]),
        upstream.until_hung_up,
    ]

    for _ in range(2):
        with proxy.client.stream("POST", MESSAGES) as response:
            next(response.iter_raw())
        assert upstream.hung_up.wait(60)
        upstream.hung_up.clear()
    with socket.create_connection(("127.0.0.1", proxy.client.base_url.port)) as connection:
        connection.sendall(f"POST {CHAT} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        wait_until(lambda: len(upstream.seen) == 3)
    assert upstream.hung_up.wait(60)

    proxy.stop()
    assert [outcome(event) for event in proxy.events(3)] == [
        ("canceled", None, "partial", 1_000, 1),
        ("success", None, None, 1_000, 300),
        ("canceled", None, None, None, None),
    ]


def test_draining_reports_the_final_usage_as_a_revision_within_its_time(
    serve, start_proxy, upstream
):
    server = serve()
    server.price()
    upstream.replies += [
        Reply(sse(r.MESSAGE_START, lambda _: proxy.events(1), *r.MESSAGE_END)),
        Reply(sse(r.WORD, upstream.until_hung_up)),
    ]

    for path, patience in ((MESSAGES, "60s"), (CHAT, "200ms")):
        proxy = start_proxy(server.url, drain_after_disconnect=patience)
        with proxy.client.stream("POST", path) as response:
            next(response.iter_raw())
        if path == MESSAGES:
            wait_until(lambda: server.get("/v1/stats/overview")["totals"]["measured"], every=0.1)
        else:
            assert upstream.hung_up.wait(60)
        proxy.stop()
    server.catch_up()

    totals = server.get("/v1/stats/overview")["totals"]
    assert pick(totals, "requests canceled measured unmeasured") == (2, 2, 1, 1)
    assert pick(totals, "charge_micros late_settlement_micros") == (2_010, 2_990)


def test_a_background_response_is_charged_once_to_whoever_began_it(serve, start_proxy, upstream):
    server = serve()
    server.price()
    queued = r.RESPONSE | {"status": "queued", "usage": {"input_tokens": 0}, "background": True}
    done, foreground = r.RESPONSE | {"background": True}, r.RESPONSE | {"id": "resp_2"}
    upstream.replies += map(plain, (queued, queued, done, foreground, foreground, done))

    proxy = start_proxy(server.url)
    proxy.client.post("/openai/v1/responses", json={"background": True}, headers=AUTH)
    for _ in range(2):
        proxy.client.get("/openai/v1/responses/resp_1")
    proxy.client.post("/openai/v1/responses", json={}, headers=AUTH)
    proxy.client.get("/openai/v1/responses/resp_2")
    proxy.stop()
    restarted = start_proxy(server.url)
    restarted.client.get("/openai/v1/responses/resp_1")
    restarted.stop()
    server.catch_up()

    totals = server.get("/v1/stats/overview")["totals"]
    assert pick(totals, "requests measured late_settlement_micros") == (2, 2, 150)
    assert server.balances() == {sha256(b"virtual").hexdigest(): -300}
    assert server.diagnostics()["conflicts"] == 0


def keyed_upstreams(upstream):
    def named(name, protocol, **more):
        return {
            "name": name,
            "protocol": protocol,
            "base_url": upstream.url,
            "api_key_env": "REAL",
        } | more

    return [
        *(named(name, name) for name in ("openai", "anthropic", "gemini")),
        named("dead", "openai", base_url=f"http://127.0.0.1:{free_port()}"),
        named(
            "spare",
            "openai",
            base_url=f"{upstream.url}/spare/",
            provider="openai",
            api_key_env="SPARE",
        ),
    ]


@pytest.fixture
def keyed(start_proxy, upstream):
    def start(**key):
        env = {"REAL": "real-key", "SPARE": "spare-key"}
        return start_proxy(upstreams=keyed_upstreams(upstream), keys=[KEY | key], env=env)

    return start


def test_a_virtual_key_in_any_header_is_swapped_for_the_real_one(keyed, upstream):
    proxy = keyed()
    upstream.replies += [plain(r.CHAT), plain(r.MESSAGE), plain(r.CONTENT)]

    proxy.client.post(CHAT, headers={"x-goog-api-key": "virtual"})
    proxy.client.post(MESSAGES, headers=AUTH | {"x-api-key": "stale"})
    proxy.client.post("/gemini/v1/models/g:generateContent?key=virtual&alt=json")

    assert [
        pick(seen.headers, "Authorization x-api-key x-goog-api-key") for seen in upstream.seen
    ] == [
        ("Bearer real-key", None, None),
        (None, "real-key", None),
        (None, None, "real-key"),
    ]
    assert upstream.seen[2].path == "/v1/models/g:generateContent?alt=json"
    event = proxy.events(3)[2]
    names = "org_id account_id seat_id virtual_key_id binding_id credential_id protocol_type"
    assert pick(event, f"{names} requested_model") == (
        "acme",
        "ana",
        "s1",
        "vk",
        "",
        "gemini",
        "gemini",
        "g",
    )
    assert pick(event, "virtual_key_hash real_key_hash") == tuple(
        sha256(key).hexdigest() for key in (b"virtual", b"real-key")
    )


def test_keys_reload_and_removing_the_last_does_not_open_the_proxy(keyed, upstream):
    proxy = keyed()
    config = json.loads(proxy.config_file.read_text())
    upstream.replies += [plain({})] * 10_000

    def status(token):
        return proxy.client.get("/openai/v1/models", headers={"api-key": token}).status_code

    assert (status("virtual"), status("new")) == (200, 401)
    new = {"id": "new", "token_sha256": sha256(b"new").hexdigest()}
    proxy.rewrite_config(json.dumps(config | {"keys": [new]}))
    wait_until(lambda: (status("virtual"), status("new")) == (401, 200))

    proxy.rewrite_config("keys: [")
    wait_until(lambda: proxy.health()["config"] != "ok")
    assert status("new") == 200

    proxy.rewrite_config(json.dumps(config | {"keys": []}))
    wait_until(lambda: status("new") == 401)


def test_failover_is_one_request_with_an_event_for_each_attempt(keyed, upstream):
    proxy = keyed(failover={"dead": ["openai"] * 4 + ["spare"], "openai": ["spare"]})
    limited = plain({"error": {"code": "rate_limit_exceeded"}}, 429)
    upstream.replies += [limited, plain({}, 503), CUT, Reply([CUT]), plain(r.CHAT), plain({}, 400)]

    answered = proxy.client.post("/dead/v1/chat/completions", json={"model": "m"}, headers=AUTH)
    refused = proxy.client.post(CHAT, headers=AUTH)

    assert (answered.json(), refused.status_code, len(upstream.seen)) == (r.CHAT, 400, 6)
    last = upstream.seen[4]
    assert (last.path, last.headers["Authorization"]) == (
        "/spare/v1/chat/completions",
        "Bearer spare-key",
    )
    attempts = proxy.events(7)[:6]
    assert [pick(event, "credential_id request_status http_status_code") for event in attempts] == [
        ("dead", "error", 502),
        ("openai", "error", 429),
        ("openai", "error", 503),
        ("openai", "error", 502),
        ("openai", "error", 502),
        ("spare", "success", 200),
    ]
    assert (len({e["request_id"] for e in attempts}), len({e["event_id"] for e in attempts})) == (
        1,
        6,
    )
    failure = next(line for line in proxy.logs() if line["message"] == "an upstream failed")
    assert failure["upstream"] == "dead"
    assert failure["cause"].startswith("ClientConnectorError: Cannot connect to host 127.0.0.1:")


def test_what_the_proxy_refuses_never_reaches_an_upstream(keyed, upstream):
    proxy = keyed()
    rest = "HTTP/1.1\nHost: x\nAuthorization: Bearer virtual\n"

    answers = [
        raw_exchange(
            proxy, f"GET /openai/v1/live {rest}Connection: Upgrade\nUpgrade: websocket\n\n"
        ),
        raw_exchange(
            proxy,
            f"GET /gemini/ws/live {rest}Connection: Upgrade\nUpgrade: websocket\n\n",
        ),
        raw_exchange(proxy, f"POST {CHAT} {rest}Content-Length: {100 * 2**20 + 1}\n\n"),
        raw_exchange(proxy, f"GET /spare/%2e%2e/v1/models {rest}\n"),
        raw_exchange(proxy, f"GET {upstream.url}/openai/v1/models {rest}\n"),
        raw_exchange(proxy, f"GET /v1/models {rest}\n"),
    ]

    assert [answer.split()[1] for answer in answers] == ["426", "426", "413", "400", "404", "404"]
    assert upstream.seen == []
    assert [event["request_status"] for event in proxy.events(4)] == ["rejected"] * 4


def test_an_upstream_that_stays_silent_is_504(start_proxy, upstream):
    slow = {"name": "openai", "protocol": "openai", "base_url": upstream.url, "timeout": "100ms"}
    proxy = start_proxy(upstreams=[slow])
    upstream.replies.append(upstream.until_hung_up)

    response = proxy.client.post(CHAT)

    assert (response.status_code, response.json()["error"]["code"]) == (504, "timeout")


def test_tls(start_proxy, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "c.pem"
    )
    authority.configure_trust(context)

    proxy = start_proxy(listen={"port": 0, "tls_cert": "c.pem"})

    assert proxy.url.startswith("https://127.0.0.1:")
    assert httpx2.get(f"{proxy.url}/health", verify=context).json()["wal"] == "ok"


def test_named_fields_of_the_body_are_kept_as_tags(start_proxy, upstream):
    proxy = start_proxy(tags_from_body=["user", "metadata.customer"])
    upstream.replies.append(plain(r.CHAT))
    body = {"model": "m", "user": 7, "metadata": {"customer": "acme", "other": "no"}}

    kept = proxy.client.post("/openai/v1/chat/completions", json=body)
    refused = proxy.client.post("/openai/v1/chat/completions", json={"user": "x" * 256})

    assert (kept.status_code, proxy.events(1)[0]["tags"]) == (
        200,
        {"user": "7", "customer": "acme"},
    )
    assert (refused.status_code, "user is longer than 255" in refused.text) == (400, True)

"""What a slow client and large bodies can hold of the proxy, and for how long."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from meterbook.protocols.abridging import AbridgedJson
from tests.protocols import replies as r
from tests.proxy.test_relay import CHAT, MESSAGES
from tests.support.harness import pick
from tests.support.processes import wait_until
from tests.support.upstream import Reply, plain, sse

MIB = 2**20


def test_past_the_bound_on_bodies_a_large_call_is_503_and_a_small_one_goes_on(
    start_proxy, upstream
):
    proxy, answer = start_proxy(bodies_max_bytes=4 * MIB), threading.Event()
    large = {"model": "m", "text": "x" * 3 * MIB}
    upstream.replies += [lambda _: answer.wait(60) and plain(r.CHAT), *[plain(r.CHAT)] * 2]

    with ThreadPoolExecutor(1) as pool:
        held = pool.submit(proxy.client.post, CHAT, json=large)
        wait_until(lambda: upstream.seen)
        refused, small = proxy.client.post(CHAT, json=large), proxy.client.post(CHAT, json={})
        answer.set()

    assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
    assert (small.status_code, held.result().status_code) == (200, 200)
    assert proxy.client.post(CHAT, json=large).status_code == 200
    assert pick(proxy.events(4)[0], "request_status error_code") == ("rejected", "proxy_overloaded")


def test_replies_larger_than_the_bound_pass_whole_and_are_metered(start_proxy, upstream):
    proxy = start_proxy(bodies_max_bytes=MIB)
    reply = {"data": [{"embedding": [0.25] * 400_000}, 'a \\"b\\" ' * 300_000]} | r.CHAT
    upstream.replies += [plain(reply)] * 4

    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: proxy.client.post(CHAT, json={}).json(), range(4)))

    assert answers == [reply] * 4
    assert [event["input_tokens"] for event in proxy.events(4)] == [100] * 4


@pytest.mark.parametrize("piece_size", [999, 65_536])
def test_little_is_kept_of_a_large_reply(piece_size):
    bulk = {"numbers": [-1.5e-3] * 200_000, "text": '\\"é,1,' * 200_000}
    body, abridged = json.dumps({"a": bulk, "usage": {"n": 7}, "b": bulk}).encode(), AbridgedJson()

    for start in range(0, len(body), piece_size):
        abridged.add(body[start : start + piece_size])

    assert json.loads(abridged.kept)["usage"] == {"n": 7}
    assert len(abridged.kept) < len(body) / 20


def test_a_client_that_stops_reading_is_dropped_and_metered(start_proxy, upstream):
    slow = {"name": "anthropic", "protocol": "anthropic", "base_url": upstream.url}
    proxy = start_proxy(upstreams=[slow | {"timeout": "2s"}])
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 9}}}
    words = {"type": "content_block_delta", "delta": {"text": "x" * MIB}}
    upstream.replies.append(Reply(sse(start) + sse(words) * 64))

    with socket.create_connection(("127.0.0.1", proxy.client.base_url.port)) as client:
        client.sendall(f"POST {MESSAGES} HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n\r\n".encode())
        (event,) = proxy.events(1)

    assert pick(event, "request_status usage_quality input_tokens") == ("canceled", "partial", 9)


@pytest.mark.parametrize(
    ("path", "error", "code"),
    [
        (CHAT, {"type": "insufficient_quota", "code": "insufficient_quota"}, "insufficient_quota"),
        (CHAT, {"type": "tokens", "code": "rate_limit_exceeded"}, "rate_limit_exceeded"),
        (
            MESSAGES,
            {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}},
            "enforced_spend_limit_reached",
        ),
    ],
)
def test_an_exhausted_quota_is_told_from_a_rate_limit(start_proxy, upstream, path, error, code):
    proxy = start_proxy()
    upstream.replies.append(plain({"error": error}, 429))

    proxy.client.post(path, json={})

    assert proxy.events(1)[0]["error_code"] == code

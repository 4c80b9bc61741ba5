"""How much a call holds, by what the proxy saw of it. The model `m` costs 2 to 4 in, and 10 out."""

import json
from contextlib import suppress
from functools import partial

import pytest
from httpx2 import RemoteProtocolError
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from meterbook.proxy.objects.store import ObjectStore, name_of
from tests.protocols import replies as r
from tests.proxy.test_sockets import Provider
from tests.support.processes import wait_out_the_turn, wait_until
from tests.support.upstream import CUT, Reply, config_for, plain, sse

CHAT, MESSAGES = "/openai/v1/chat/completions", "/anthropic/v1/messages"
RESPONSES = "/openai/v1/responses"
BODY = json.dumps({"model": "m", "max_tokens": 4_000}).ljust(100)
# 100 bytes and 1,000 more, at the rate of a one-hour cache write.
INPUT_MICROS = 1_100 * 4


@pytest.fixture
def start(serve, start_proxy):
    server = serve()
    server.price()

    def start(limit_micros, **changes):
        key = server.post("/v1/keys", account_id="ana", cap_micros=limit_micros)
        return (
            server,
            start_proxy(server.url, **changes),
            {"Authorization": f"Bearer {key['token']}"},
        )

    return start


def test_a_hold_is_narrowed_by_all_that_was_seen(start, upstream):
    wait_out_the_turn(of_seconds=3_600)  # when delivered events leave the WAL
    absent = {"name": "absent", "protocol": "openai", "base_url": "http://127.0.0.1:1"}
    server, proxy, key = start(10**9, upstreams=[*config_for(upstream)["upstreams"], absent])
    said = {"model": "m", "choices": [{"message": {"content": "x" * 84}, "finish_reason": "stop"}]}
    begun = {"type": "message_start", "message": {"usage": {"input_tokens": 9, "output_tokens": 1}}}
    cases = [
        (CHAT, plain(r.CHAT), None),
        (CHAT, plain({"error": {"code": "bad"}}, 400), None),
        (CHAT, Reply(sse({"error": {"code": "overloaded"}})), None),
        # It was sent, so the provider may have worked on it.
        (CHAT, CUT, INPUT_MICROS + 4_000 * 10),
        ("/absent/v1/chat/completions", None, None),
        # A whole answer of 84 bytes has at most 100 tokens, unless its model can think unseen.
        (CHAT, plain(said), INPUT_MICROS + 100 * 10),
        (CHAT, plain(said | {"model": "o3"}), INPUT_MICROS + 4_000 * 10),
        # A stream that is cut may have gone on. This one has told its input, and its first token.
        (MESSAGES, Reply(sse(begun, CUT)), 3_999 * 10),
    ]

    # With a stored conversation, the provider may have read 1,100,000 tokens more.
    cases.append((RESPONSES, CUT, INPUT_MICROS + 1_100_000 * 4 + 4_000 * 10))
    later = json.dumps({"model": "m", "max_output_tokens": 4_000, "previous_response_id": "r"})

    for path, reply, _ in cases:
        body = later.ljust(100) if path == RESPONSES else BODY
        upstream.replies += [reply] if reply else []
        with suppress(RemoteProtocolError):  # the stream that is cut
            proxy.client.post(path, content=body, headers=key)

    holds = [micros for *_, micros in cases]
    assert [event.get("hold_micros") for event in proxy.events(len(cases))] == holds
    wait_until(lambda: server.all("/v1/budgets")[0]["held_micros"] == sum(filter(None, holds)))
    assert server.amount() == 400 + 9 * 2 + 10


def test_replies_that_a_provider_begins_by_itself_keep_to_the_cap(start):
    provider = Provider()
    usage = {"input_tokens": 100, "output_tokens": 20}
    created = {"type": "response.created", "response": {"id": "r"}}
    done = {"type": "response.done", "response": {"id": "r", "status": "completed", "usage": usage}}
    provider.turns += [[created, done]] * 10
    upstreams = [{"name": "openai", "protocol": "openai", "base_url": provider.url}]
    _, proxy, key = start(3 * 400, upstreams=upstreams)
    open_socket = partial(
        connect, f"ws{proxy.url[4:]}/openai/v1/realtime?model=m", additional_headers=key
    )

    answers = []
    with open_socket() as first, open_socket() as second:
        for socket in (first, second, first, second):
            socket.send(json.dumps({"type": "input_audio_buffer.append", "audio": ""}))
            answers.append(json.loads(socket.recv(60)))
            if answers[-1] == created:
                socket.recv(60)
        with pytest.raises(ConnectionClosed):
            second.recv(60)
    provider.server.shutdown()

    assert [each.get("status") for each in answers] == [None, None, None, 402]
    assert len(provider.turns) == 7


def test_work_that_the_second_release_saw_begin_keeps_its_owner(tmp_path):
    begun = {"event_id": "e", "org_id": "o", "event_time": 1, "request_status": "success"}
    batch, file = name_of("batch", "openai", "batch_1"), name_of("file", "openai", "file-out")
    (jobs := tmp_path / "jobs").mkdir()
    for name in (batch, file):
        (jobs / name).write_text(json.dumps(begun | {"account_id": "ana"}))

    ObjectStore(tmp_path).close()
    store = ObjectStore(tmp_path)
    found = [store.get(batch), store.get(file)]
    store.close()

    assert batch == "batch-e5dcb2684922d8940ddc7a64c33a3a64"
    assert [(each.owner, each.begun.event_id, each.is_output) for each in found] == [
        ("ana", "e", False),
        ("ana", "e", True),
    ]
    assert not jobs.exists()

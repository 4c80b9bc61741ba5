"""WebSockets, between OpenAI's SDK and a server of the `websockets` library."""

import json
import threading
import time

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect
from websockets.sync.server import serve

from tests.protocols import replies as r
from tests.support.harness import pick
from tests.support.processes import wait_until
from tests.support.sdks import sdk

CREATE = json.dumps({"type": "response.create", "model": "m"})
CREATED = {"type": "response.created", "response": {"id": "r", "status": "in_progress"}}
DELTA = {"type": "response.output_text.delta", "delta": "Hi", "response_id": "r"}
COMPLETED = {"type": "response.completed", "response": r.RESPONSE}
KEY = {"Authorization": "Bearer virtual"}


class Provider:
    """Answers each message with the next list of `turns`. A function in a list is called."""

    def __init__(self):
        self.turns, self.requests = [], []
        self.server = serve(self.talk, "127.0.0.1", 0, process_request=self.admit)
        self.url = f"http://127.0.0.1:{self.server.socket.getsockname()[1]}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def admit(self, socket, request):
        self.requests.append(request)
        if request.path.startswith("/full/"):
            return socket.respond(429, '{"error": {"code": "rate_limit_exceeded"}}')
        return None

    def talk(self, socket):
        try:
            for _ in socket:
                for step in self.turns.pop(0):
                    step(socket) if callable(step) else socket.send(json.dumps(step))
        except ConnectionClosed:
            pass


@pytest.fixture
def provider():
    provider = Provider()
    yield provider
    provider.server.shutdown()


@pytest.fixture
def start(start_proxy, provider):
    def start(failover=(), **changes):
        usual = {"protocol": "openai", "provider": "openai", "api_key_env": "REAL"}
        upstreams = [
            usual | {"name": n, "base_url": f"{provider.url}/{n}"} for n in ("openai", "full")
        ]
        keys = [{"id": "k", "token": "virtual", "account_id": "ana", "failover": dict(failover)}]
        return start_proxy(upstreams=upstreams, keys=keys, env={"REAL": "real"}, **changes)

    return start


def open_socket(proxy, upstream="openai"):
    return connect(f"ws{proxy.url[4:]}/{upstream}/v1/responses", additional_headers=KEY)


def gpt_at(proxy):
    base = f"{proxy.url}/openai/v1"
    return sdk("openai").OpenAI(
        base_url=base, websocket_base_url=f"ws{base[4:]}", api_key="virtual"
    )


def test_each_realtime_response_and_transcription_is_a_request(start, provider, booked):
    heard = {
        "text_tokens": 200,
        "audio_tokens": 1_000,
        "cached_tokens": 600,
        "cached_tokens_details": {"text_tokens": 100, "audio_tokens": 500},
    }
    usage = {
        "input_tokens": 1_200,
        "input_token_details": heard,
        "output_tokens": 310,
        "output_token_details": {"text_tokens": 10, "audio_tokens": 300},
    }
    session = {
        "model": "gpt-realtime",
        "audio": {"input": {"transcription": {"model": "whisper-1"}}},
    }
    transcribed = {
        "type": "conversation.item.input_audio_transcription.completed",
        "usage": {"type": "duration", "seconds": 3},
    }

    def done(status):
        return {"type": "response.done", "response": {"id": "r", "status": status, "usage": usage}}

    provider.turns += [
        [
            {"type": "session.updated", "session": session},
            transcribed,
            CREATED,
            DELTA,
            done("completed"),
        ],
        [CREATED, done("cancelled")],
    ]
    proxy = start()

    with gpt_at(proxy) as gpt, gpt.realtime.connect(model="gpt-realtime") as socket:
        for _ in range(2):
            socket.response.create()
            while socket.recv().type != "response.done":
                pass

    # Text at 4 and 16, audio at 32 and 64, and all that is cached at 0.4.
    each = 400 + 16_000 + 240 + 160 + 19_200
    requests = booked(proxy).requests(account="ana")
    assert sorted(pick(one, "model outcome amount_micros") for one in requests) == [
        ("gpt-realtime", "canceled", each),
        ("gpt-realtime", "success", each),
        ("whisper-1", "success", 300),
    ]
    assert provider.requests[0].headers["Authorization"] == "Bearer real"


def test_responses_on_one_socket_are_requests_of_their_own(start, provider, booked):
    idle = {"type": "response.completed", "response": r.RESPONSE | {"usage": {"input_tokens": 0}}}
    error = {"type": "error", "error": {"code": "previous_response_not_found"}}
    provider.turns += [[idle], [CREATED, DELTA, COMPLETED], [error], [CREATED, DELTA, COMPLETED]]
    proxy = start()

    with gpt_at(proxy) as gpt, gpt.responses.connect() as socket:
        for more in ({"generate": False}, {}, {}, {}):
            socket.send({"type": "response.create", "model": "m"} | more)
            while socket.recv().type not in ("response.completed", "error"):
                pass

    books = booked(proxy)
    assert pick(books.totals(), "requests success failed amount_micros") == (3, 2, 1, 300)
    assert books.get("/v1/stats/latency")["samples"] == 2


@pytest.mark.parametrize(("drain", "tokens"), [("0s", None), ("10s", 50)])
def test_a_client_that_leaves_cancels_its_response(start, provider, drain, tokens):
    has_left = threading.Event()
    provider.turns.append(
        [CREATED, lambda _: has_left.wait(10), lambda _: time.sleep(0.2), COMPLETED]
    )
    proxy = start(drain_after_disconnect=drain)

    with open_socket(proxy) as socket:
        socket.send(CREATE)
        socket.recv()
    has_left.set()

    (event,) = proxy.events(1)
    assert (event["request_status"], event.get("input_tokens")) == ("canceled", tokens)


def test_the_upstreams_close_and_its_refusal_reach_the_client(start, provider):
    provider.turns.append([CREATED, lambda socket: socket.close(4001, "over")])
    proxy = start()

    with open_socket(proxy) as socket:
        socket.send(CREATE)
        socket.recv()
        with pytest.raises(ConnectionClosed) as closed:
            socket.recv()
    with pytest.raises(InvalidStatus) as refused:
        open_socket(proxy, "full")

    assert (closed.value.rcvd.code, closed.value.rcvd.reason) == (4001, "over")
    assert (refused.value.response.status_code, b"rate_limit" in refused.value.response.body) == (
        429,
        True,
    )
    assert [event["error_code"] for event in proxy.events(2)] == [
        "incomplete_stream",
        "rate_limit_exceeded",
    ]


def test_a_spare_takes_the_handshake_and_a_removed_key_ends_the_socket(start, provider):
    provider.turns.append([COMPLETED])
    proxy = start(failover={"full": ["openai"]})

    with open_socket(proxy, "full") as socket:
        socket.send(CREATE)
        assert json.loads(socket.recv()) == COMPLETED
        proxy.rewrite_config(json.dumps(json.loads(proxy.config_file.read_text()) | {"keys": []}))
        wait_until(lambda: any("reloaded" in line["message"] for line in proxy.logs()))
        socket.send(CREATE)
        with pytest.raises(ConnectionClosed) as closed:
            socket.recv()

    assert closed.value.rcvd.code == 1008
    assert [pick(e, "credential_id request_status") for e in proxy.events(2)] == [
        ("full", "error"),
        ("openai", "success"),
    ]


def test_each_response_of_a_socket_is_admitted_under_the_budget(serve, start_proxy, provider):
    server = serve()
    server.price()
    server.put("/v1/budgets/cap", period="total", action="block", limit_micros=1)
    upstreams = [{"name": "openai", "protocol": "openai", "base_url": provider.url}]
    provider.turns += [[CREATED, COMPLETED]] * 2

    with open_socket(start_proxy(server.url, upstreams=upstreams)) as socket:
        socket.send(CREATE)
        first = [json.loads(socket.recv(10))["type"] for _ in range(2)]
        socket.send(CREATE)
        second = json.loads(socket.recv(10))

    assert (first[-1], second["status"], len(provider.turns)) == ("response.completed", 402, 1)
    assert "the budget cap is spent" in second["error"]["message"]

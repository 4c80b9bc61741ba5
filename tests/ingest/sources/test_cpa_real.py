"""The real CLIProxyAPI over a mock provider, and the real Keeper beside it."""

import json
from contextlib import ExitStack, closing

import httpx2
import pytest

from meterbook.ingest.sources.cpa.management import Denied, KeyRefused, Management
from tests.ingest.sources.cpa import KEY
from tests.protocols import replies as r
from tests.support import peers
from tests.support.harness import pick
from tests.support.postgres import free_port
from tests.support.processes import wait_until
from tests.support.upstream import Reply, Upstream, plain, sse

pytestmark = pytest.mark.parametrize("engine", ["sqlite"])

FIGURES = "requests executions input_tokens cache_read_tokens cache_write_tokens output_tokens"
CHAT_USAGE = r.CHAT_USAGE | {"prompt_tokens_details": {"cached_tokens": 40}}
MESSAGE_USAGE = {"input_tokens": 1_000, "cache_read_input_tokens": 500}
MESSAGE_USAGE |= {"cache_creation_input_tokens": 200}
# Of one round: two chats, two messages, a response and a Gemini call. One chat fails over.
ROUND = (6, 7, 2 * 60 + 2 * 1_000 + 50 + 7, 2 * 40 + 2 * 500, 2 * 200, 2 * 20 + 2 * 300 + 5 + 3)
ROUND_MICROS = 2 * ROUND[2] + ROUND[3] // 5 + ROUND[4] * 5 // 2 + 10 * ROUND[5]


class Gateway:
    def __init__(self, folder, upstream):
        self.folder, self.upstream, self.port = folder, upstream, free_port()
        self.url, self.running = f"http://127.0.0.1:{self.port}", ExitStack()

    def start(self):
        def of(alias):
            return {"base-url": self.upstream.url, "models": [{"name": "m", "alias": alias}]}

        keys = [{"api-key": "upstream-1"}, {"api-key": "upstream-2"}]
        providers = {
            f"{name}-api-key": [of(name) | keys[0]] for name in ("claude", "codex", "gemini")
        }
        providers["openai-compatibility"] = [of("chat") | {"name": "mock", "api-key-entries": keys}]
        self.running.enter_context(peers.cliproxyapi(self.folder, self.port, providers))
        wait_until(lambda: "gemini" in self.request("GET", "/v1/models").text)

    def request(self, method, path, **body):
        headers = {"Authorization": "Bearer client-ana"}
        return httpx2.request(method, self.url + path, json=body or None, headers=headers)

    def round(self):
        start = r.MESSAGE_START["message"] | {"usage": MESSAGE_USAGE | {"output_tokens": 1}}
        end = r.MESSAGE_END[1] | {"usage": MESSAGE_USAGE | {"output_tokens": 300}}
        self.upstream.replies += [
            plain({"error": {"type": "server_error"}}, 500),
            plain(r.CHAT | {"usage": CHAT_USAGE}),
            Reply(sse(r.WORD, r.STOP, r.USAGE | {"usage": CHAT_USAGE}, "[DONE]")),
            plain(r.MESSAGE | {"usage": MESSAGE_USAGE | {"output_tokens": 300}}),
            Reply(
                sse(r.MESSAGE_START | {"message": start}, *r.MESSAGE_TEXT, end, r.MESSAGE_END[2])
            ),
            Reply(sse({"type": "response.completed", "response": r.RESPONSE})),
            plain(r.CONTENT),
        ]
        hello = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 400}
        for path, body in (
            ("/v1/chat/completions", hello | {"model": "chat"}),
            ("/v1/chat/completions", hello | {"model": "chat", "stream": True}),
            ("/v1/messages", hello | {"model": "claude"}),
            ("/v1/messages", hello | {"model": "claude", "stream": True}),
            ("/v1/responses", {"model": "codex", "input": "Hi", "stream": True}),
            ("/v1beta/models/gemini:generateContent", {"contents": [{"parts": [{"text": "Hi"}]}]}),
        ):
            answer = self.request("POST", path, **body)
            assert answer.status_code == 200, answer.text


@pytest.fixture
def gateway(tmp_path):
    if reason := peers.why_not("CLIPROXYAPI"):
        pytest.skip(reason)
    with closing(Upstream()) as upstream:
        gateway = Gateway(tmp_path / "cpa", upstream)
        with gateway.running:
            gateway.start()
            yield gateway


def link_of(server):
    return next((source["link"] for source in server.diagnostics()["sources"]), None) or {}


def following(serve, gateway):
    server = serve(METERBOOK_CPA_URL=gateway.url, METERBOOK_CPA_KEY=KEY)
    wait_until(lambda: link_of(server).get("transport") == "resp")
    return server


def check_rounds(server, rounds):
    wait_until(lambda: server.totals()["executions"] >= rounds * ROUND[1])
    totals = server.totals()
    assert pick(totals, FIGURES) == tuple(rounds * each for each in ROUND)
    assert pick(totals, "success amount_micros") == (rounds * 6, rounds * ROUND_MICROS)


def test_the_totals_are_the_mocks_through_a_restart_of_either_side(gateway, serve, books):
    gateway.round()
    server = following(serve, gateway)
    gateway.round()
    check_rounds(server, 2)

    server.stop()
    gateway.round()
    server = following(serve, gateway)
    check_rounds(server, 3)

    gateway.running.close()
    gateway.start()
    gateway.round()
    check_rounds(server, 4)
    wait_until(lambda: len(link_of(server)["possible_gaps"]) == 2)
    for secret in ("client-ana", "upstream-1", "upstream-2"):
        assert secret not in str(books.stored_json()) + server.output()


def test_its_management_api_answers_as_the_stand_in_does(gateway, engine):
    gateway.round()
    ours = Management(gateway.url, KEY)

    assert (len(ours.pop_by_http(3)), len(ours.pop_by_http(9))) == (3, 4)
    assert ours.has_statistics_on()
    for attempt in [Management.resp, Management.has_statistics_on] * 2 + [Management.resp]:
        with pytest.raises(KeyRefused):
            attempt(Management(gateway.url, "wrong"))
    for attempt in (Management.resp, Management.has_statistics_on):
        with pytest.raises(Denied, match="banned") as denied:
            attempt(ours)
        assert 1_700 < denied.value.seconds <= 1_801


def test_keepers_own_database_gives_the_figures_on_its_pages(gateway, serve, cli, tmp_path):
    if reason := peers.why_not("KEEPER"):
        pytest.skip(reason)
    rates = {"prompt": 2, "completion": 10, "cache_read": 0.2, "cache_write": 2.5}
    price = {f"{name}_price_per_1m": rate for name, rate in rates.items()} | {"model": "m"}

    with peers.keeper(tmp_path / "keeper", gateway.url) as (_, keeper):

        def its_page(rounds):
            page = keeper.get("/usage/overview?range=24h").json()
            return page["usage"]["total_requests"] == rounds * ROUND[1] and page

        keeper.put("/pricing", json=price).raise_for_status()
        gateway.round()
        wait_until(lambda: its_page(1), every=0.3)
        (server := following(serve, gateway)).price()
        gateway.round()
        theirs = wait_until(lambda: its_page(2), every=0.3)
        for data in ("alone", "data"):
            assert cli("import", "keeper/app.db", "--format", "keeper", "--data", data).code == 0

    ours = json.loads(cli("report", "--json", "--data", tmp_path / "alone").out)["totals"]
    assert pick(ours, FIGURES) == tuple(2 * each for each in ROUND)
    assert ours["total_tokens"] == theirs["usage"]["total_tokens"]
    assert ours["amount_micros"] == round(theirs["summary"]["total_cost"] * 10**6)
    check_rounds(server, 2)  # the feed had the second round too, and it counts once
    assert server.diagnostics()["conflicts"] == 0

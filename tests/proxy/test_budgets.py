"""Issued keys and budgets, with a real server, a real proxy and the official SDKs."""

import json
import os
import re
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx2
import pytest

from meterbook.core.events.event import UsageEvent
from meterbook.core.scope import SERVICE
from meterbook.ops.proxies.policy import policy_for
from meterbook.protocols.openai.chat import WORST_CHAT
from meterbook.proxy.admission.following import rules_of
from meterbook.proxy.admission.rules import worst_micros
from tests.protocols import replies as r
from tests.support.harness import call, pick
from tests.support.processes import wait_out_the_turn, wait_until
from tests.support.sdks import sdk
from tests.support.upstream import Reply, plain, sse

CHAT = "/openai/v1/chat/completions"
# 100 tokens in and 20 out, at the test price.
CALL_MICROS = 400


@pytest.fixture
def server(serve, upstream):
    wait_out_the_turn(of_seconds=3_600)  # when delivered events leave the WAL
    upstream.replies += [plain(r.CHAT)] * 200
    server = serve()
    server.price()
    return server


@pytest.fixture
def start(server, start_proxy, upstream):
    upstreams = [
        {"name": name, "protocol": name, "base_url": upstream.url, "api_key_env": "REAL"}
        for name in ("openai", "anthropic", "gemini")
    ]
    return partial(start_proxy, server.url, upstreams=upstreams, env={"REAL": "real"})


def cap(server, micros, **fields):
    server.put(
        "/v1/budgets/cap", **{"period": "month", "action": "block", "limit_micros": micros} | fields
    )


def issue(server, **fields):
    return server.post("/v1/keys", account_id="ana", **fields)["token"]


def ask(proxy, token, path=CHAT, **fields):
    body = {"model": "m", "max_tokens": 20} | fields
    return proxy.client.post(path, json=body, headers={"Authorization": f"Bearer {token}"})


def until_refused(proxy, token):
    """How many calls went through first."""
    statuses = iter(lambda: ask(proxy, token).status_code, 402)
    return sum(status == 200 for status, _ in zip(statuses, range(100), strict=False))


def test_an_issued_key_works_at_once_never_goes_upstream_and_can_be_revoked(
    server, start, upstream
):
    proxy = start()
    key = server.post("/v1/keys", account_id="ana", project="search", tags={"customer": "x"})

    assert ask(proxy, key["token"]).status_code == 200
    assert ask(proxy, "mb-unknown").status_code == 401
    server.delete(f"/v1/keys/{key['id']}")
    wait_until(lambda: ask(proxy, key["token"], "/openai/v1/files").status_code == 401)

    assert {seen.headers["Authorization"] for seen in upstream.seen} == {"Bearer real"}
    own = {"account": "ana", "key": key["id"], "project": "search", "tag.customer": "x"}
    wait_until(lambda: server.amount(**own) >= CALL_MICROS)
    assert server.diagnostics()["held"] == 0


def test_a_key_is_held_to_its_models_and_upstreams(server, start):
    token, proxy = issue(server, models=["m", "gpt-5*"], upstreams=["openai"]), start()

    answers = [
        ask(proxy, token, model="gpt-5-mini"),
        ask(proxy, token, model="o3"),
        ask(proxy, token, "/anthropic/v1/messages"),
    ]

    assert [answer.status_code for answer in answers] == [200, 403, 403]
    assert "may not use the model o3" in answers[1].json()["error"]["message"]
    assert [event.get("error_code") for event in proxy.events(3)] == [None, *["not_allowed"] * 2]


@pytest.mark.parametrize("limit", [{"rpm": 2}, {"tpm": 200}])
def test_a_rate_limit_is_not_used_up_by_refused_calls(server, start, limit):
    token, proxy = issue(server, models=["m"], **limit), start()

    answers = [ask(proxy, token, model=model) for model in ("x", "x", "x", "m", "m", "m")]

    assert [answer.status_code for answer in answers] == [403, 403, 403, 200, 200, 429]
    assert 50 <= int(answers[-1].headers["Retry-After"]) <= 60


def test_calls_at_once_are_limited(server, start, upstream):
    token, proxy, done = issue(server, max_parallel=1), start(), threading.Event()
    upstream.replies[0] = lambda _: done.wait(60) and plain(r.CHAT)

    with ThreadPoolExecutor() as pool:
        first = pool.submit(ask, proxy, token)
        wait_until(lambda: upstream.seen)
        second = ask(proxy, token)
        done.set()

    assert [a.status_code for a in (first.result(), second, ask(proxy, token))] == [200, 429, 200]


@pytest.mark.parametrize("proxies", [1, 2])
def test_concurrent_calls_neither_pass_the_limit_nor_are_refused_before_it(server, start, proxies):
    cap(server, 10 * CALL_MICROS + 1)
    token = issue(server)
    running = [start(events={"wal_dir": f"wal-{n}"}, name=f"{n}.yaml") for n in range(proxies)]

    with ThreadPoolExecutor(30) as pool:
        statuses = list(pool.map(lambda n: ask(running[n % proxies], token).status_code, range(30)))

    assert set(statuses) == {200, 402}
    assert 11 <= statuses.count(200) <= 11 + (proxies - 1)
    spent = statuses.count(200) * CALL_MICROS
    wait_until(lambda: server.all("/v1/budgets")[0]["spent_micros"] == spent == server.amount())


def test_the_sdks_show_the_refusal_and_do_not_retry_it(server, start):
    cap(server, CALL_MICROS)
    token, proxy = issue(server), start()
    assert until_refused(proxy, token) == 1
    hello = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    told = "the budget cap is spent: 0.0004 USD of its limit of 0.0004 USD; it resets at 20"
    retrying = {"base_url": f"{proxy.url}/gemini", "retry_options": {"attempts": 3}}

    with (
        sdk("openai").OpenAI(base_url=f"{proxy.url}/openai/v1", api_key=token) as gpt,
        sdk("anthropic").Anthropic(base_url=f"{proxy.url}/anthropic", api_key=token) as claude,
        sdk("google.genai").Client(api_key=token, http_options=retrying) as gemini,
    ):
        for attempt in (
            partial(gpt.chat.completions.create, **hello),
            partial(claude.messages.create, **hello),
            partial(gemini.models.generate_content, model="m", contents="Hi"),
        ):
            with pytest.raises(Exception, match=told):
                attempt()

    proxy.stop()
    wait_until(lambda: pick(server.totals(), "requests rejected") == (5, 4))


def test_a_spent_budget_spares_what_is_free_and_an_open_one_refuses_what_has_no_price(
    server, start
):
    server.price(
        model="free",
        **dict.fromkeys(["input", "output", "cache_read", "cache_write", "cache_write_1h"], "0"),
    )
    cap(server, CALL_MICROS)
    proxy = start()

    unpriced = ask(proxy, "passed-through", model="unheard-of")

    assert (unpriced.status_code, proxy.events(1)[0]["error_code"]) == (402, "unpriced_model")
    assert until_refused(proxy, "passed-through") == 1
    assert ask(proxy, "passed-through", model="free").status_code == 200
    assert proxy.client.get("/openai/v1/models").status_code == 200
    cap(server, 10**6, unpriced="allow")
    wait_until(lambda: ask(proxy, "passed-through", model="unheard-of").status_code == 200)


def test_a_higher_limit_a_refund_and_a_top_up_each_open_it_again(server, start):
    cap(server, CALL_MICROS)
    token, proxy = issue(server), start()

    def gives_one_more():
        wait_until(lambda: ask(proxy, token).status_code == 200)
        return until_refused(proxy, token) == 0

    assert gives_one_more()
    cap(server, 2 * CALL_MICROS)
    assert gives_one_more()
    wait_until(lambda: server.amount() == 2 * CALL_MICROS)
    server.entry("r", "refund", 1, event_id=server.entries()[0]["event_id"])
    assert gives_one_more()
    server.put("/v1/budgets/cap", period="balance", action="block")
    wait_until(lambda: "it needs a top-up" in ask(proxy, token).text)
    server.entry("t", "topup", 3 * CALL_MICROS, account_id="ana")
    assert gives_one_more()


def test_it_holds_through_an_outage_of_the_server_and_a_kill_of_the_proxy(server, start):
    cap(server, 5 * CALL_MICROS)
    token, proxy = issue(server), start(require_keys=True)
    assert ask(proxy, token).status_code == 200
    wait_until(server.amount)
    server.stop()

    assert [ask(proxy, token).status_code for _ in range(2)] == [200, 200]
    proxy.events(3)
    proxy.kill()
    proxy = start()

    assert until_refused(proxy, token) == 2
    assert ask(proxy, "a provider's key").status_code == 401
    assert "cannot be reached" in proxy.health()["policy"]


def test_refusals_leak_no_reservation_and_hanging_up_is_still_charged(server, start, upstream):
    cap(server, CALL_MICROS)
    token, proxy, left = issue(server), start(), threading.Event()
    slow = Reply(sse(r.WORD, lambda _: left.wait(60), r.STOP, r.USAGE, "[DONE]"))
    upstream.replies[:0] = [plain({}, 500), plain({}, 429), slow]

    assert [ask(proxy, token).status_code for _ in range(2)] == [500, 429]
    with httpx2.stream(
        "POST", proxy.url + CHAT, json={"model": "m", "stream": True}, headers={"x-api-key": token}
    ) as response:
        next(response.iter_raw())
    proxy.events(3)
    left.set()

    assert ask(proxy, token).status_code == 402


def test_a_reservation_takes_the_tier_and_the_long_context_rates(books):
    books.price(tier="priority", input="4", output="20", cache_write="4", cache_write_1h="4")
    books.price(
        model="long", long_context=[{"above_input_tokens": 2_000, "input": "8", "output": "30"}]
    )
    cap(books, 1)
    rules = rules_of(policy_for(books.db, SERVICE, None))

    def worst(model, size, **fields):
        event = UsageEvent(
            event_id="e",
            org_id="default",
            event_time=books.now_ms,
            request_status="success",
            model=model,
        )
        (bounds,) = WORST_CHAT(json.dumps(fields).ljust(size).encode())
        return worst_micros(rules.rates(event, rules.dimensions_of(event), bounds), bounds, model)

    # A byte may be a token, 1,000 more are allowed for, and a one-hour cache write costs 4.
    assert worst("m", 500, max_tokens=100) == 1_500 * 4 + 100 * 10
    assert worst("m", 500, max_tokens=100, n=3) == 1_500 * 4 + 300 * 10
    assert worst("m", 500, max_tokens=100, prompt=["a", "b"]) == 1_500 * 4 + 200 * 10
    assert worst("m", 500, max_tokens=100, service_tier="priority") == 1_500 * 4 + 100 * 20
    # A limit of another API is none, and nothing is known of this model's longest reply.
    assert worst("m", 500, max_output_tokens=1) == 1_500 * 4 + 400_000 * 10
    assert worst("long", 5_000, max_tokens=100) >= 6_000 * 8 + 100 * 30


def test_the_proxy_counts_and_reserves_the_amount_that_the_books_will_charge(books):
    entries = [{"kind": "account", "id": "ana", "team": "red"}]
    books.post("/v1/directory", entries=entries, since="2026-01-01")
    books.put(
        "/v1/markups/x", multiplier="1.5", effective_from="2026-01-01", where={"team": ["red"]}
    )
    cap(books, 1)
    rules = rules_of(policy_for(books.db, SERVICE, None))
    sent = call("e", books.now_ms, account_id="ana", input_tokens=100, output_tokens=20)
    own = rules.dimensions_of(event := UsageEvent(**sent))
    (bounds,) = WORST_CHAT(json.dumps({"max_tokens": 100}).ljust(500).encode())

    books.send(sent)

    assert rules.amount_micros(event, own) == books.amount() == 600
    assert worst_micros(rules.rates(event, own, bounds), bounds, "m") == 10_500


def test_a_policy_that_has_not_changed_is_not_sent_again(books):
    version = books.get("/v1/proxy/policy")["version"]
    books.send(call("a", output_tokens=1))

    assert books.request("GET", "/v1/proxy/policy", unless=version).status_code == 204
    books.post("/v1/keys", account_id="ana", org_id="b")
    assert len(books.get("/v1/proxy/policy", unless=version)["keys"]) == 1
    assert books.as_("proxy").get("/v1/proxy/policy")["keys"] == {}


def on_new_connections(proxy, token, count):
    """Calls made at once, so that every worker gets some. Gives how many had each status."""

    def ask_once(_):
        headers = {"Authorization": f"Bearer {token}", "Connection": "close"}
        body = {"model": "m", "max_tokens": 20}
        return proxy.client.post(CHAT, json=body, headers=headers).status_code

    with ThreadPoolExecutor(8) as pool:
        return Counter(pool.map(ask_once, range(count)))


def test_workers_share_a_port_the_rate_limits_and_the_budgets(server, start):
    cap(server, 40 * CALL_MICROS)
    paced, free, proxy = issue(server, rpm=10), issue(server), start(workers=2)

    assert on_new_connections(proxy, paced, 60) == {200: 10, 429: 50}
    # Each worker has a share, and both may begin a call on their halves of the last call's price.
    statuses = on_new_connections(proxy, free, 60)
    assert statuses in ({200: 30, 402: 30}, {200: 31, 402: 29})

    wait_until(lambda: proxy.health()["usage_events_upload_success_total"] == 120)
    generated = re.findall(r'generated_total{worker="\d"} (\d+)', proxy.client.get("/metrics").text)
    assert (len(generated), sum(map(int, generated)), "0" in generated) == (2, 120, False)
    wait_until(lambda: server.amount() == (10 + statuses[200]) * CALL_MICROS)
    assert (proxy.health()["status"], proxy.stop()) == ("ok", 0)


def test_a_killed_worker_comes_back_and_the_wal_of_a_dropped_one_is_delivered(server, start_proxy):
    proxy = start_proxy(workers=2)
    os.kill(next(line["pid"] for line in proxy.logs() if "pid" in line), signal.SIGKILL)
    assert on_new_connections(proxy, "any", 20) == {200: 20}
    wait_until(lambda: sum("pid" in line for line in proxy.logs()) == 3)
    proxy.stop()
    assert list((proxy.wal / "worker-1").glob("usage-*.jsonl"))

    start_proxy(server.url)

    wait_until(lambda: server.amount() == 20 * CALL_MICROS)


def test_caps_go_by_the_amount_and_a_move_leaves_the_spend_with_the_old_team(server, start):
    def move(team):
        server.post("/v1/directory", entries=[{"kind": "account", "id": "ana", "team": team}])

    move("old")
    server.put(
        "/v1/markups/old", multiplier="2.5", effective_from="2020-01-01", where={"team": ["old"]}
    )
    cap(server, 2_500, each="team")
    token, proxy = issue(server, cap_micros=4_000), start()

    assert until_refused(proxy, token) == 3
    move("new")
    wait_until(lambda: ask(proxy, token).status_code == 200)
    # The key has spent 3,400, and a call is now 400.
    assert until_refused(proxy, token) == 2

    wait_until(lambda: server.amount() == 4_200)
    assert [server.amount(team=team) for team in ("old", "new")] == [3_000, 1_200]
    assert server.totals()["cost_micros"] == 6 * CALL_MICROS

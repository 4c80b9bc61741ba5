"""A proxy that is told to stop cuts no call, and loses no event."""

import json
import os
import signal
import socket
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest

from tests.proxy.closed.site import CHAT, MINI_MICROS, chat
from tests.support.postgres import free_port
from tests.support.processes import wait_until
from tests.support.services import nginx, running


def is_closed(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", httpx2.URL(url).port)) != 0


def totals(site, key, *names):
    site.server.catch_up()
    found = site.server.get("/v1/stats/overview", account=key.account)["totals"]
    return tuple(found[name] for name in names)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_stream_ends_whole_and_is_delivered_before_the_proxy_exits(site, workers):
    proxy = site.start_proxy(site.new("stopping"), workers=workers)
    key = site.issue().at(proxy).known()

    with key.stream(CHAT, chat("[wait]")) as stream:
        proxy.process.terminate()
        wait_until(lambda: "waiting for the calls" in proxy.output())
        ready = wait_until(lambda: (r := httpx2.get(f"{proxy.url}/ready")).is_error and r)
        late = key.post(CHAT, chat())
        site.provider.go_on.set()
        assert stream.read().endswith(b"data: [DONE]\n\n")

    assert (ready.status_code, ready.json()["cause"]) == (503, "it is stopping")
    assert (late.status_code, late.headers["connection"]) == (200, "close")
    assert proxy.process.wait(60) == 0
    assert totals(site, key, "requests", "canceled", "charge_micros") == (2, 0, 2 * MINI_MICROS)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a signal choose a thread")
@pytest.mark.parametrize("workers", [1, 2])
def test_a_signal_stops_the_proxy_whichever_thread_it_comes_to(site, workers):
    proxy = site.start_proxy(site.new("signalled"), workers=workers)
    threads = {int(each.name) for each in Path(f"/proc/{proxy.process.pid}/task").iterdir()}

    os.kill(min(threads - {proxy.process.pid}), signal.SIGTERM)

    assert proxy.process.wait(30) == 0


@pytest.mark.parametrize("changes", [{"shutdown_timeout": "200ms"}, {}, {"workers": 2}])
def test_the_timeout_or_a_second_signal_ends_the_calls(site, changes):
    proxy = site.start_proxy(site.new("cut"), **changes)
    key = site.issue().at(proxy).known()

    with key.stream(CHAT, chat("[wait]")) as stream:
        proxy.process.terminate()
        wait_until(lambda: "waiting for the calls" in proxy.output())
        if "shutdown_timeout" not in changes:
            proxy.process.terminate()
        with pytest.raises(httpx2.TransportError):
            stream.read()

    assert proxy.process.wait(60) == 0
    assert totals(site, key, "requests", "canceled") == (1, 1)


def test_up_keeps_its_server_until_its_proxy_has_ended(site, serve, tmp_path):
    upstream = {"name": "openai", "protocol": "openai", "base_url": site.provider.url}
    (file := tmp_path / "proxy.yaml").write_text(json.dumps({"upstreams": [upstream]}))
    up = serve("--config", file, "--proxy-listen", "127.0.0.1:0", command="up")
    url, body = up.printed(r"The proxy is listening on (\S+)\n"), chat("[wait]", stream=True)

    with httpx2.stream("POST", url + CHAT, json=body) as stream:
        up.process.terminate()
        wait_until(lambda: httpx2.get(f"{url}/ready").status_code == 503)
        assert up.client.get("/ready").status_code == 200
        up.process.terminate()
        with pytest.raises(httpx2.TransportError):
            stream.read()

    assert up.process.wait(60) == 0
    again = serve()
    again.catch_up()
    assert again.get("/v1/stats/overview")["totals"]["canceled"] == 1


def test_a_rolling_restart_behind_nginx_fails_no_call(site, tmp_path):
    ports = {usual: free_port() for usual in (27200, 27201, 27202)}

    def start(usual):
        return site.start_proxy(f"at-{usual}", listen={"port": ports[usual]})

    def keep_calling(_):
        ends = Counter()
        with httpx2.Client(base_url=f"http://127.0.0.1:{ports[27200]}", timeout=60) as client:
            while not done.is_set():
                body = chat("[slow] [late]", stream=True, max_tokens=100)
                reply = client.post(CHAT, json=body, headers=key.headers(CHAT))
                ends[reply.status_code, reply.text.endswith("data: [DONE]\n\n")] += 1
        return ends

    def let_calls_pass():
        wanted = len(site.provider.served) + 12
        wait_until(lambda: len(site.provider.served) >= wanted)

    key, done = site.issue(cap=10_000_000), threading.Event()
    proxies = {usual: start(usual) for usual in (27201, 27202)}
    with running(nginx(tmp_path, ports), ports[27200]), ThreadPoolExecutor(4) as pool:
        counts = pool.map(keep_calling, range(4))
        try:
            for usual, old in proxies.items():
                let_calls_pass()
                assert old.stop() == 0
                assert is_closed(old.url)
                proxies[usual] = start(usual)
            let_calls_pass()
        finally:
            done.set()
        ends = sum(counts, Counter())

    calls = sum(call.route == "chat" for call in site.provider.served)
    assert ends == {(200, True): calls}
    site.settles(lambda: site.budget(key), (calls * MINI_MICROS, 0))
    assert totals(site, key, "requests", "measured") == (calls, calls)

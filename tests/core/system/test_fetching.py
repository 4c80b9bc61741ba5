"""Every address here is a mock on loopback. The HTTP proxy is a mock too, and relays nothing."""

import json
import os
import socket
import subprocess
from contextlib import closing

import pytest

from meterbook.books.prices.catalogue_store import download
from meterbook.core.errors import BadInput, Unavailable
from meterbook.ops.importing.destinations import Remote
from meterbook.transport.fetching import fetch
from meterbook.transport.outbox.collector import HttpCollector
from tests.support.processes import COMMAND, environment
from tests.support.upstream import CUT, Upstream, plain

TOKEN = {"Authorization": "Bearer secret"}


@pytest.fixture
def http_proxy(monkeypatch):
    with closing(Upstream()) as mock:
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("http_proxy", mock.url.replace("//", "//ana:p%40ss@"))
        yield mock


@pytest.fixture
def server():
    with closing(Upstream()) as mock:
        yield mock


@pytest.fixture
def named(server, monkeypatch):
    """An address of the server that is not loopback by its name. No name server is asked."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest: resolve("127.0.0.1", *rest))
    return server.url.replace("127.0.0.1", "books.test")


def test_only_calls_to_the_outside_go_through_the_http_proxy(
    http_proxy, server, named, monkeypatch
):
    server.replies += [plain({"accepted": 1})] * 6
    http_proxy.replies += [plain({})]

    for host in ("127.0.0.1", "LOCALHOST", "127.0.0.2"):
        assert fetch(server.url.replace("127.0.0.1", host), TOKEN).status == 200
    assert HttpCollector(named, "secret")([b"{}"]) == []
    assert Remote(named, "secret").post("/v1/imports", {}, dict) == {"accepted": 1}
    assert http_proxy.seen == []

    assert fetch(f"{named}/hook", {}, b"{}") == (200, b"{}")
    monkeypatch.setenv("no_proxy", "books.test")
    fetch(f"{named}/hook", {}, b"{}")

    (seen,) = http_proxy.seen
    assert (seen.path, len(server.seen)) == (f"{named}/hook", 6)
    assert seen.headers["Proxy-Authorization"] == "Basic YW5hOnBAc3M="


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_librarys_own_client_reaches_loopback_directly(http_proxy, server, books, settings):
    server.replies += [plain({})]
    books.put("/v1/channels/ops", apprise=server.url.replace("http", "json") + "/secret")

    subprocess.run([*COMMAND, "channels", "test", "ops"], env=environment(settings), check=True)

    assert ([seen.path for seen in server.seen], http_proxy.seen) == (["/secret"], [])


def test_the_uploader_keeps_its_connection_and_mends_a_broken_one(server):
    ports = []

    def take(handler):
        ports.append(handler.client_address[1])
        return plain({"accepted": 1})

    server.replies += [take, take, CUT, take]
    collector = HttpCollector(server.url, "secret")

    assert collector([b"{}"]) == collector([b"{}"]) == []
    with pytest.raises(Unavailable, match="cannot be reached"):
        collector([b"{}"])
    assert collector([b"{}"]) == []
    assert ports[0] == ports[1] != ports[2]


def test_only_the_catalogue_follows_a_redirect_and_no_error_quotes_a_secret(server):
    moved = plain({}, 302, Location="/moved")
    server.replies += [moved, moved, plain([1])]

    assert fetch(server.url, TOKEN).status == 302
    assert json.loads(download(server.url)) == [1]
    assert [seen.path for seen in server.seen] == ["/", "/", "/moved"]
    for url, token in [
        ("127.0.0.1/secret", ""),
        (f"{server.url}x/secret", ""),
        (server.url, "secret\n."),
    ]:
        with pytest.raises(BadInput) as refusal:
            fetch(url, {"Authorization": token})
        assert "secret" not in str(refusal.value)

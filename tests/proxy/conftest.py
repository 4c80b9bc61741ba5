import json
import os
from contextlib import ExitStack, closing
from itertools import count

import pytest

from meterbook.core.times import now_ms
from tests.support.harness import SERVICE_TOKEN
from tests.support.sdks import sdk
from tests.support.upstream import RunningProxy, Upstream, config_for


@pytest.fixture
def engine():
    """The proxy reaches the books only through HTTP, so one database is enough."""
    return "sqlite"


@pytest.fixture
def upstream():
    with closing(Upstream()) as server:
        yield server


@pytest.fixture
def start_proxy(upstream, tmp_path):
    """Starts `meterbook proxy` as a process. With no collector, its events stay in the WAL."""
    numbers = count()
    with ExitStack() as stack:

        def start(*collector_url, wait=True, env=(), name="proxy.yaml", **changes):
            config_file = tmp_path / name
            config_file.write_text(json.dumps(config_for(upstream, *collector_url, **changes)))
            environment = os.environ | {"SERVICE_TOKEN": SERVICE_TOKEN} | dict(env)
            proxy = RunningProxy(tmp_path / f"proxy-{next(numbers)}", config_file, environment)
            stack.callback(proxy.close)
            return proxy.ready() if wait else proxy

        yield start


@pytest.fixture
def proxy(start_proxy):
    return start_proxy()


@pytest.fixture
def booked(books):
    """Gives a function that stops a proxy, and returns the books with its events in them."""

    def booked(proxy):
        proxy.stop()
        books.now_ms = now_ms()
        books.send(*proxy.events(0))
        return books

    return booked


@pytest.fixture
def gpt(proxy):
    with sdk("openai").OpenAI(base_url=f"{proxy.url}/openai/v1", api_key="ana") as client:
        yield client


@pytest.fixture
def gemini(proxy):
    with sdk("google.genai").Client(
        api_key="ana", http_options={"base_url": f"{proxy.url}/gemini"}
    ) as client:
        yield client

import json
import os
from contextlib import ExitStack, closing
from itertools import count

import pytest

from tests.support.harness import SERVICE_TOKEN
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

        def start(*collector_url, wait=True, env=(), **changes):
            config_file = tmp_path / "proxy.yaml"
            config_file.write_text(json.dumps(config_for(upstream, *collector_url, **changes)))
            environment = os.environ | {"SERVICE_TOKEN": SERVICE_TOKEN} | dict(env)
            proxy = RunningProxy(tmp_path / f"proxy-{next(numbers)}", config_file, environment)
            stack.callback(proxy.close)
            return proxy.ready() if wait else proxy

        yield start

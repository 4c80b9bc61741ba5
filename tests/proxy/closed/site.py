"""A real server and real proxies, which hold the org's key to the mock provider."""

import json
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import NamedTuple

from meterbook.core.system.settings import Settings
from tests.support.harness import SERVICE_TOKEN
from tests.support.processes import Server, environment, wait_until
from tests.support.provider.server import BUSY_KEY, Provider
from tests.support.upstream import RunningProxy

ORG_KEY = "the-orgs-key"
CHAT = "/openai/v1/chat/completions"
RESPONSES = "/openai/v1/responses"
MESSAGES = "/anthropic/v1/messages"
# The mock's usual answer is 200 tokens in and 100 out.
MINI_MICROS = 30 + 60
GPT_MICROS = 500 + 1_000
HAIKU_MICROS = 200 + 500


def chat(text="Hi", model="gpt-4o-mini", **fields):
    return {"model": model, "messages": [{"role": "user", "content": text}]} | fields


def message(text="Hi", **fields):
    return chat(text, "claude-haiku-4-5", max_tokens=100) | fields


def batch_file(lines, text="Hi", model="gpt-4o", **fields):
    line = {"method": "POST", "url": "/v1/chat/completions"}
    line["body"] = chat(text, model, **{"max_tokens": 100} | fields)
    return "".join(json.dumps(line | {"custom_id": str(n)}) + "\n" for n in range(lines)).encode()


def made(response):
    assert response.status_code == 200, response.text
    return response.json()["id"]


def until_refused(ask, clients, most):
    """Each client asks until it gets anything but 200. Counts the statuses."""
    numbers = count()

    def keep_asking(client):
        statuses = []
        while statuses[-1:] in ([], [200]) and next(numbers) < most:
            statuses.append(ask(client))
        return Counter(statuses)

    with ThreadPoolExecutor(clients) as pool:
        return sum(pool.map(keep_asking, range(clients)), Counter())


class Key(NamedTuple):
    """Calls the site's first proxy, unless it is told another with `at`."""

    token: str
    proxy: RunningProxy
    account: str = ""
    id: str = ""

    def at(self, proxy):
        return self._replace(proxy=proxy)

    def headers(self, path):
        version = {"anthropic-version": "2023-06-01"} if path.startswith("/anthropic") else {}
        return {"Authorization": f"Bearer {self.token}"} | version

    def request(self, method, path, headers=(), **options):
        headers = self.headers(path) | dict(headers)
        return self.proxy.client.request(method, path, headers=headers, **options)

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=None, **options):
        return self.request("POST", path, json=body, **options)

    def stream(self, path, body):
        body = body | {"stream": True}
        return self.proxy.client.stream("POST", path, json=body, headers=self.headers(path))

    def upload(self, content=b"Hi", purpose="batch", upstream="openai"):
        form = {"files": {"file": ("a.jsonl", content)}, "data": {"purpose": purpose}}
        return made(self.post(f"/{upstream}/v1/files", **form))

    def batch(self, file_id):
        asked = {"endpoint": "/v1/chat/completions", "completion_window": "24h"}
        return self.post("/openai/v1/batches", asked | {"input_file_id": file_id})

    def message_batch(self, lines, text="Hi", **fields):
        requests = [{"custom_id": str(n), "params": message(text, **fields)} for n in range(lines)]
        return self.post(f"{MESSAGES}/batches", {"requests": requests})

    def known(self):
        wait_until(lambda: self.get("/openai/v1/models").status_code == 200, every=0.05)
        return self


class Site:
    def __init__(self, stack, folder, templates):
        self.stack, self.folder, self._numbers = stack, folder, count()
        self.provider = Provider()
        stack.callback(self.provider.close)
        data = str(folder / "data")
        self.settings = Settings(data=data, service_token=SERVICE_TOKEN, catalogue_url="none")
        templates.copy_to_sqlite(self.settings)
        self.server = self.start_server()
        self.proxy = self.start_proxy("first")

    def start_server(self, listen="127.0.0.1:0", **variables):
        env = environment(self.settings, **variables)
        server = Server(self.folder / self.new("server"), ["serve", "--listen", listen], env)
        self.stack.callback(server.close)
        return server.ready()

    def start_proxy(self, name, collector_url=None, **changes):
        """One that has the name of an earlier one takes over its folder."""
        usual = {"base_url": self.provider.url, "api_key_env": "ORG_KEY"}
        gpt = usual | {"protocol": "openai", "provider": "openai"}
        upstreams = [
            *(usual | {"name": n, "protocol": n} for n in ("openai", "anthropic", "gemini")),
            gpt | {"name": "azure", "provider": "azure", "auth_header": "api-key"},
            gpt | {"name": "opened", "allow_paths": ["/v1/fine_tuning/*", "/v1/files/*"]},
            gpt | {"name": "hasty", "timeout": "300ms"},
            gpt | {"name": "busy", "api_key_env": "BUSY_KEY", "failover": ["openai"]},
        ]
        events = {"collector_url": collector_url or self.server.url, "upload_interval": "50ms"}
        config = {"listen": {"port": 0}, "upstreams": upstreams} | changes
        config_file = self.folder / name / "proxy.yaml"
        config_file.parent.mkdir(exist_ok=True)
        config_file.write_text(json.dumps(config | {"events": events | {"wal_dir": "wal"}}))
        secrets = {"SERVICE_TOKEN": SERVICE_TOKEN, "ORG_KEY": ORG_KEY, "BUSY_KEY": BUSY_KEY}
        proxy = RunningProxy(self.folder / self.new(name), config_file, os.environ | secrets)
        self.stack.callback(proxy.close)
        return proxy.ready()

    def new(self, word):
        return f"{word}-{next(self._numbers)}"

    def issue(self, cap=None, account=None, **terms):
        """A key that the first proxy knows, for a new account unless one is named."""
        account = account or self.new("person")
        if cap is not None:
            terms["cap_micros"] = cap
        key = self.server.post("/v1/keys", account_id=account, **terms)
        return Key(key["token"], self.proxy, account, key["id"]).known()

    def budget(self, key):
        """What is spent under the key's cap, and what is held."""
        (found,) = (b for b in self.server.all("/v1/budgets") if b["id"] == f"cap-{key.id}")
        return found["spent_micros"], found["held_micros"]

    def settles(self, read, expected, seconds=30):
        """Waits for the books, and fails with what they held instead."""
        deadline = time.monotonic() + seconds
        while (found := read()) != expected:
            assert time.monotonic() < deadline, f"{found} never became {expected}"
            time.sleep(0.1)

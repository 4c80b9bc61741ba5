import json

import pytest

from meterbook.core.errors import BadInput
from meterbook.core.times import duration_seconds
from meterbook.proxy.config import read_config
from meterbook.proxy.routing import Routing
from tests.support.processes import wait_until
from tests.support.upstream import plain

UPSTREAM = "upstreams: [{name: a, protocol: openai, base_url: 'http://127.0.0.1:1'%s}]\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "SECRET\n")
    monkeypatch.setenv("BLANK", " ")

    def read_text(text):
        (tmp_path / "p.yaml").write_text(text)
        config = read_config(tmp_path / "p.yaml")
        Routing(config)
        return config

    return read_text


def test_values_stay_as_they_were_written(read, tmp_path):
    config = read(
        "\ufeffkeys:\r\n  - {id: 007, token: 1e3, account_id: no}\r\n"
        "events:\r\n  upload_batch_size: 5\r\n  wal_dir: data/wal\r\n  collector_token:\r\n"
    )

    assert [(key.id, key.token, key.account_id) for key in config.keys] == [("007", "1e3", "no")]
    assert (config.events.batch_size, config.events.wal_dir) == (5, str(tmp_path / "data/wal"))
    assert (config.listen.host, config.listen.port) == ("127.0.0.1", 27200)
    assert [duration_seconds(text) for text in ("5s", "250ms", "1m30s", "2")] == [5, 0.25, 90, 2]


def test_booleans_merges_and_numbers_are_read(read):
    config = read("""
x-local: &local {protocol: openai, base_url: "http://127.0.0.1:1", subscription: yes, timeout: 1d}
upstreams:
  - &first {<<: *local, name: on, include_usage: No}
  - {<<: [*first, *local], name: b, subscription: off, timeout: ~, provider: "null"}
events: {queue_capacity: 20_000}
""")

    assert [
        (u.name, u.subscription, u.include_usage, u.timeout, u.provider) for u in config.upstreams
    ] == [("on", True, False, "1d", None), ("b", False, False, "15m", "null")]
    assert config.events.queue_capacity == 20_000


def test_variables_are_expanded_once_in_every_value(read, monkeypatch):
    for name, value in {"PORT": "81", "UP": "gemini", "ODD": "${PORT}: #"}.items():
        monkeypatch.setenv(name, value)

    config = read("""
listen:
  port: ${PORT}
keys:
  - id: $${PORT}$5
    token: ${A_TOKEN}
    account_id: ${ODD}
    failover: {gemini: ["${UP}"]}
events: {collector_url: "http://127.0.0.1:${PORT}/${UP}"}  # not ${IN_A_COMMENT}
""")

    (key,) = config.keys
    assert (key.id, key.token, key.account_id) == ("${PORT}$5", "SECRET", "${PORT}: #")
    assert (config.listen.port, key.failover) == (81, {"gemini": ["gemini"]})
    assert config.events.collector_url == "http://127.0.0.1:81/gemini"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("keys: [{id: a, token: SECRET", "line 1"),
        ("keys: []\nkeys: []", "given twice"),
        ("key: []", "unknown field `key`"),
        ("keys: [{id: a, token_sha256: SECRET}]", "token_sha256: must be 64 hex digits"),
        ("keys: [{id: a, token: '${NOT_SET}'}]", r"keys\[0\].token: the variable NOT_SET is not"),
        ("events: {collector_token: 'SECRET${BLANK}'}", "the variable BLANK is empty"),
        ("keys: [{id: a, token: '${X:-SECRET}'}]", "must hold only a variable's name"),
        ("keys: [{id: a, token: ${A_TOKEN}}]", "must be in quotes"),
        ("keys: [{id: a, token:SECRET}]", "`token` must be followed by a colon and a space"),
        ("keys: [{id: a, token: *SECRET}]", "undefined alias"),
        ("keys: [{id: a, token: !SECRET x}]", "tags are not read"),
        ("keys: &a [*a]", "line 1"),
        (UPSTREAM.replace("openai", "'${A_TOKEN}'") % "", "protocol: must be one of"),
        (UPSTREAM % ", api_key_env: '${A_TOKEN}'" + "keys: [{id: a, token: t}]", "without"),
        (UPSTREAM % ", api_key_env: [A_TOKEN, '${A_TOKEN}']", "without"),
        (UPSTREAM % ", api_key_env: [A_TOKEN, NOT_SET]", "NOT_SET is not set"),
        (UPSTREAM % ", api_key_env: [SECRET, SECRET]", "an entry is given twice"),
        (UPSTREAM % ", api_key_file: []", "the list or an entry is empty"),
        (UPSTREAM % ", api_key_env: A_TOKEN, api_key_file: f", "either api_key_env or"),
        (UPSTREAM % ", api_key_file: SECRET", "api_key_file cannot be read: No such file"),
        (UPSTREAM % ", api_key_file: p.yaml", "must hold one key and nothing else"),
        (UPSTREAM % ", subscription: maybe", "subscription: expected `bool`"),
        ("keys: [{id: a}]", "either token or token_sha256"),
        ("keys: [{id: a, token: SECRET}, {id: b, token: SECRET}]", "a and b have the same token"),
        ("keys: [{id: a, token: t, failover: {openai: [x]}}]", "no upstream 'x'"),
        ("keys: [{id: a, token: t, failover: {openai: [gemini]}}]", "protocol"),
        ("events: {upload_interval: soon}", "events.upload_interval: must be a duration"),
        (
            UPSTREAM.replace("openai", "gpt") % "",
            "must be one of anthropic, bedrock, gemini, openai",
        ),
        (UPSTREAM.replace("a,", "a b,") % "", "name: must be like openai-eu"),
        ("events: {collector_url: 'localhost:1'}", "events.collector_url"),
        ("events: {collector_url: 'http://a:SECRET@localhost'}", "must name no user"),
        (UPSTREAM % ", proxy_url: 'a:SECRET@localhost:3128'", "proxy_url: must be an http"),
        (UPSTREAM % ", api_key_env: NOT_SET" + "keys: [{id: a, token: t}]", "NOT_SET is not set"),
        (UPSTREAM % ", api_key_env: sk-SECRET" + "keys: [{id: a, token: t}]", "is not set"),
    ],
)
def test_a_fault_is_named_and_no_token_is_shown(read, text, cause):
    with pytest.raises(BadInput, match=cause) as refused:
        read(text)

    assert "SECRET" not in str(refused.value)


def test_a_removed_key_stops_working_despite_a_mistake_in_the_same_edit(start_proxy, upstream):
    keys = {name: {"id": name, "token": f"token-{name}"} for name in "abcdefg"}
    keys["g"]["token"] = "${G_TOKEN}"
    proxy = start_proxy(keys=list(keys.values()), env={"G_TOKEN": "token-g"})
    valid = json.loads(proxy.config_file.read_text())

    def text(names, *more_keys, **changes):
        return json.dumps(valid | {"keys": [*(keys[name] for name in names), *more_keys]} | changes)

    def is_let_in(name):
        upstream.replies[:] = [plain({})]
        headers = {"Authorization": f"Bearer token-{name}"}
        return proxy.client.get("/openai/v1/models", headers=headers).status_code == 200

    def reloads():
        return sum("reloaded" in line["message"] for line in proxy.logs())

    def working_after(new_text):
        before = reloads()
        proxy.rewrite_config(new_text)
        wait_until(lambda: reloads() > before)
        return "".join(filter(is_let_in, keys))

    assert working_after(text("bcdefg", colour="red")) == "bcdefg"
    assert "except to remove keys" in proxy.health()["config"]
    assert "unknown field `colour`" in proxy.output()
    assert working_after(text("g")[:-1]) == "bcdefg"
    assert "the old keys still work" in proxy.health()["config"]
    assert working_after(text("cdefg", {"id": "b", "token": "${NOT_SET}"})) == "cdefg"
    assert working_after(text("efg")[:-1] + f', "keys": [{json.dumps(keys["d"])}]}}') == "defg"
    unset = [each | {"api_key_env": "NOT_SET"} for each in valid["upstreams"]]
    assert working_after(text("fg", keys["e"] | {"token": "new"}, upstreams=unset)) == "fg"
    assert working_after("") == ""
    assert (working_after(text("a")), proxy.health()["config"]) == ("a", "ok")

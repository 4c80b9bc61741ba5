import pytest

from meterbook.core.errors import BadInput
from meterbook.core.times import duration_seconds
from meterbook.proxy.config import read_config
from meterbook.proxy.routing import Routing

UPSTREAM = "upstreams: [{name: a, protocol: openai, base_url: 'http://127.0.0.1:1'%s}]\n"


@pytest.fixture
def read(tmp_path):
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


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("keys: [{id: a, token: SECRET", "line 1"),
        ("keys: []\nkeys: []", "given twice"),
        ("key: []", "unknown field `key`"),
        ("keys: [{id: a, token_sha256: SECRET}]", "token_sha256: must be 64 hex digits"),
        ("keys: [{id: a}]", "either token or token_sha256"),
        ("keys: [{id: a, token: SECRET}, {id: b, token: SECRET}]", "a and b have the same token"),
        ("keys: [{id: a, token: t, failover: {openai: [x]}}]", "no upstream 'x'"),
        ("keys: [{id: a, token: t, failover: {openai: [gemini]}}]", "protocol"),
        ("events: {upload_interval: soon}", "events.upload_interval: must be a duration"),
        (UPSTREAM.replace("openai", "gpt") % "", "must be one of anthropic, gemini, openai"),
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

"""The official SDKs, configured only by what `meterbook up` prints."""

import json
import re
import warnings

import pytest

from tests.protocols import replies as r
from tests.support.harness import pick
from tests.support.processes import is_alive
from tests.support.upstream import Reply, config_for, plain, sse

HELLO = {"model": "m", "messages": [{"role": "user", "content": "A PRIVATE PROMPT"}]}


@pytest.fixture
def clients(serve, upstream, tmp_path, monkeypatch):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import anthropic
        import openai
        from google import genai

    def start(**changes):
        (tmp_path / "p.yaml").write_text(json.dumps(config_for(upstream, **changes)))
        server = serve("--config", tmp_path / "p.yaml", command="up")
        exports = dict(re.findall(r"export (\w+)=(\S+)", server.output()))
        for variable, value in exports.items():
            monkeypatch.setenv(variable, value)
        key = {"api_key": "A-PRIVATE-KEY"}
        made.extend([openai.OpenAI(**key), anthropic.Anthropic(**key), genai.Client(**key)])
        urls = [made[0].base_url, made[1].base_url, made[2]._api_client._http_options.base_url]
        assert all(str(url).startswith("http://127.0.0.1:") for url in urls)
        return server, *made

    made = []
    yield start
    for client in made:
        client.close()


def test_each_sdk_streamed_and_not(clients, upstream, cli, tmp_path, open_with):
    server, gpt, claude, gemini = clients()
    server.price()
    embedding = {"model": "m", "data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 4}}
    text_delta = {"type": "response.output_text.delta", "delta": "Hi"}
    upstream.replies += [
        plain(r.CHAT),
        Reply(sse(r.WORD, r.STOP, r.USAGE, "[DONE]")),
        plain(r.RESPONSE),
        Reply(sse(text_delta, {"type": "response.completed", "response": r.RESPONSE})),
        plain(embedding),
        plain({"data": []}),
        plain(r.MESSAGE),
        Reply(sse(r.MESSAGE_START, *r.MESSAGE_TEXT, *r.MESSAGE_END)),
        plain({"input_tokens": 99}),
        plain(r.CONTENT),
        Reply(sse(r.CONTENT)),
    ]

    assert gpt.chat.completions.create(**HELLO).choices[0].message.content == "Hi"
    chunks = gpt.chat.completions.create(**HELLO, stream=True)
    assert [chunk.choices[0].delta.content for chunk in chunks] == ["Hi", None]
    assert gpt.responses.create(model="m", input="x").output_text == "Hi"
    delta, _ = gpt.responses.create(model="m", input="x", stream=True)
    assert delta.delta == "Hi"
    assert gpt.embeddings.create(model="m", input="x").data[0].embedding == [0.5]
    assert gpt.models.list().data == []
    assert claude.messages.create(**HELLO, max_tokens=9).content[0].text == "Hi"
    with claude.messages.stream(**HELLO, max_tokens=9) as stream:
        assert stream.get_final_text() == "Hi"
    assert claude.messages.count_tokens(**HELLO).input_tokens == 99
    assert gemini.models.generate_content(model="m", contents="x").text == "Hi"
    assert [c.text for c in gemini.models.generate_content_stream(model="m", contents="x")] == [
        "Hi"
    ]
    children = [server.child_pid(name) for name in ("proxy", "projector")]
    assert (server.stop(), any(map(is_alive, children))) == (0, False)

    rows = json.loads(cli("report", "--by", "protocol", "--json").out)["rows"]
    assert [pick(row, "protocol success amount_micros") for row in rows] == [
        ("anthropic", 2, 2 * 5_000),
        ("openai", 5, 2 * 400 + 2 * 150 + 8),
        ("gemini", 2, 2 * 44),
    ]
    assert not [f for f in tmp_path.rglob("*") if f.is_file() and b"PRIVATE" in f.read_bytes()]
    assert "PRIVATE" not in str(open_with().stored_json())


def test_each_sdk_understands_the_proxys_own_errors(clients):
    _, gpt, claude, gemini = clients(keys=[{"id": "k", "token": "another"}])
    import anthropic
    import openai
    from google.genai.errors import ClientError

    with pytest.raises(openai.AuthenticationError) as from_openai:
        gpt.chat.completions.create(**HELLO)
    with pytest.raises(anthropic.AuthenticationError) as from_anthropic:
        claude.messages.create(**HELLO, max_tokens=9)
    with pytest.raises(ClientError) as from_google:
        gemini.models.generate_content(model="m", contents="x")

    assert from_openai.value.code == "invalid_api_key"
    assert from_anthropic.value.body["error"]["type"] == "authentication_error"
    assert (from_google.value.code, from_google.value.status) == (401, "UNAUTHENTICATED")

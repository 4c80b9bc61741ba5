"""The manual's configurations, each with its real client."""

import os
import re
import subprocess
import warnings

import pytest
import yaml

from tests.protocols import replies as r
from tests.support.harness import pick
from tests.support.manual import blocks
from tests.support.upstream import plain

PAGE = "configurations.md"
KEYS = [{"id": "k", "token": "virtual", "account_id": "ana"}]
SECRETS = {"AZURE_EASTUS_KEY": "east", "AZURE_SWEDEN_KEY": "sweden", "VLLM_API_KEY": "own"}
MINI, HAIKU = r.CHAT | {"model": "gpt-4o-mini"}, r.MESSAGE | {"model": "claude-haiku-4-5"}
# 100 tokens in and 20 out at 0.15 and 0.6, and 1,000 and 300 at 1 and 5.
MINI_MICROS, HAIKU_MICROS = 27, 2_500


def code_for(heading, language, proxy):
    (code,) = blocks(PAGE, heading, language)
    assert set(re.findall(r"https?://[^/\"]+", code)) == {"http://127.0.0.1:27200"}
    return code.replace("http://127.0.0.1:27200", proxy.url)


def test_azure_vertex_and_vllm(start_proxy, upstream, booked, cli, monkeypatch, tmp_path):
    headings = ("Azure in two regions", "Vertex", "A self-hosted vLLM")
    parts = [yaml.safe_load(blocks(PAGE, heading, "yaml")[0]) for heading in headings]
    upstreams = [each | {"base_url": upstream.url} for part in parts for each in part["upstreams"]]
    (tmp_path / "vertex.token").write_text("ya29.token\n")
    (tmp_path / "prices.toml").write_text(blocks(PAGE, headings[2], "toml")[0])
    assert cli("prices", "load", "prices.toml").code == 0
    proxy = start_proxy(upstreams=upstreams, keys=KEYS, env=SECRETS)
    counts = {"promptTokenCount": 1_000, "candidatesTokenCount": 100, "totalTokenCount": 1_100}
    content = {"modelVersion": "gemini-2.5-flash", "usageMetadata": counts, "candidates": []}
    qwen = r.CHAT | {"model": "Qwen/Qwen3-8B", "id": "chatcmpl-8"}
    upstream.replies += [plain({}, 429), *map(plain, (MINI, content, HAIKU, qwen))]
    monkeypatch.setenv("METERBOOK_KEY", "virtual")

    for heading in headings:
        with warnings.catch_warnings(action="ignore"):
            exec(code_for(heading, "python", proxy), names := {})
        for name in names.keys() & {"client", "gemini", "claude"}:
            names[name].close()

    azure = "/openai/deployments/gpt-4o-mini/chat/completions?api-version=2024-10-21"
    vertex, token = "projects/acme/locations/global/publishers", "Bearer ya29.token"
    assert [
        (s.path, s.headers["api-key"] or s.headers["authorization"]) for s in upstream.seen
    ] == [
        (azure, "east"),
        (azure, "sweden"),
        (f"/v1beta1/{vertex}/google/models/gemini-2.5-flash:generateContent", token),
        (f"/v1/{vertex}/anthropic/models/claude-haiku-4-5:rawPredict", token),
        ("/v1/chat/completions", "Bearer own"),
    ]
    requests = booked(proxy).requests(account="ana")[::-1]
    # Gemini's rates are 0.3 and 2.5, and the manual's for Qwen 0.05 and 0.2.
    assert [pick(each, "provider outcome amount_micros") for each in requests] == [
        ("azure", "success", MINI_MICROS),
        ("google", "success", 550),
        ("google", "success", HAIKU_MICROS),
        ("vllm", "success", 9),
    ]


@pytest.mark.parametrize("framework", ["LangChain", "The Vercel AI SDK"])
def test_a_framework(framework, start_proxy, upstream, booked):
    if framework == "LangChain":
        needs = "TEST_LANGCHAIN to a Python that has langchain-openai and langchain-anthropic"
        given, language, first = os.environ.get("TEST_LANGCHAIN"), "python", MINI
        command, folder = [given, "-c"], None
    else:
        needs = "TEST_AI_SDK to a folder in which npm has installed ai and its two providers"
        given, language = os.environ.get("TEST_AI_SDK"), "js"
        command, folder = ["node", "--input-type=module", "--eval"], given
        text = {"type": "output_text", "text": "Hi", "annotations": []}
        item = {"type": "message", "id": "msg_0", "role": "assistant", "content": [text]}
        first = {"id": "resp_1", "model": "gpt-4o-mini", "status": "completed", "output": [item]}
        first |= {"created_at": 1, "usage": {"input_tokens": 100, "output_tokens": 20}}
    if not given:
        pytest.skip(f"set {needs}")
    proxy = start_proxy(keys=KEYS)
    upstream.replies += [plain(first), plain(HAIKU | {"stop_reason": "end_turn"})]

    ran = subprocess.run(
        [*command, code_for(framework, language, proxy)],
        cwd=folder,
        env=os.environ | {"METERBOOK_KEY": "virtual"},
        capture_output=True,
        text=True,
    )

    assert ran.stdout.split() == ["Hi", "Hi"], ran.stderr
    requests = booked(proxy).requests(account="ana", project="support")[::-1]
    assert [each["amount_micros"] for each in requests] == [MINI_MICROS, HAIKU_MICROS]


def test_anthropics_base_url_also_serves_a_client_that_expects_the_version_in_it(
    start_proxy, upstream
):
    usual = {"name": "plain", "protocol": "anthropic", "base_url": upstream.url}
    proxy = start_proxy(upstreams=[usual, usual | {"name": "v2", "base_url": f"{upstream.url}/v2"}])
    upstream.replies += [plain(HAIKU)] * 2

    for name in ("plain", "v2"):
        proxy.client.post(f"/{name}/messages?beta=true", json={})

    assert [s.path for s in upstream.seen] == ["/v1/messages?beta=true", "/v2/messages?beta=true"]

"""What the provider does with a call on the org's key is what the proxy judged, and booked."""

import json
import os
import re
from collections import Counter
from contextlib import suppress
from random import Random

import pytest
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from tests.proxy.closed.odd_requests import ALLOWED, Raw, odd_request
from tests.proxy.closed.site import CHAT, GPT_MICROS, MESSAGES, MINI_MICROS, ORG_KEY, chat, made
from tests.support.provider.server import route_of

JSON = ["Content-Type: application/json"]
AZURE = "/azure/openai/deployments/{}/chat/completions?api-version=2024-10-21"
SEEDS = range(int(os.environ.get("ODD_REQUEST_SEEDS", 1)))


@pytest.mark.parametrize("seed", SEEDS)
def test_whatever_reaches_the_provider_was_judged_as_that_and_is_booked_or_free(site, seed):
    key, provider, rng = site.issue(cap=10**12, models=ALLOWED), site.provider, Random(seed)
    unlimited = site.issue(account=key.account)
    ids = {"own": unlimited.upload(), "theirs": site.issue().upload()}
    ids["store"] = made(unlimited.post("/openai/v1/vector_stores", {}))
    statuses, paid, wrong = Counter(), {}, []

    for _ in range(500):
        raw, provider.takes_first = odd_request(rng, ids), rng.random() < 0.5
        provider.served.clear()
        provider.touched.clear()
        status, reply = raw.send(key)
        statuses[status] += 1
        if status >= 500:
            wrong.append((f"it got {status}", raw))
        if ids["theirs"] in provider.touched or (status == 200 and ids["theirs"].encode() in reply):
            wrong.append(("it reached another's file", raw))
        for call in list(provider.served):
            if call.route == "admin" or call.model not in (None, *ALLOWED):
                wrong.append((f"it was served as {call.route}, by {call.model}", raw))
            elif call.micros:
                request_id = re.search(rb"(?i)x-meterbook-request-id: (\S+)", reply)[1]
                paid[request_id.decode()] = (raw, call)
    provider.finish()

    def misbooked():
        booked = {each["request_id"]: each for each in site.server.requests(key=key.id)}
        held = {h["request_id"]: h["held_micros"] for h in site.server.all("/v1/holds")}
        return [
            (raw, call, booked.get(request_id))
            for request_id, (raw, call) in paid.items()
            if not is_booked_as(call, booked.get(request_id), held.get(request_id, 0))
        ]

    assert not wrong, "\n".join(f"{why}: {raw}"[:500] for why, raw in wrong)
    site.settles(misbooked, [])
    assert min(len(paid), statuses[400], statuses[403]) > 25, statuses
    assert {call.credential for _, call in paid.values()} == {ORG_KEY}


def is_booked_as(call, request, held_micros):
    if request is None or route_of("POST", request["endpoint"])[0] != call.route:
        return False
    is_counted = request["amount_micros"] == call.micros or held_micros >= call.micros
    return is_counted and request["alias"] == call.model


@pytest.mark.parametrize(
    ("target", "body"),
    [
        (f"{CHAT}#/v1/models", '{"model": "gpt-4o"}'),
        (f"{CHAT}%23/v1/models", '{"model": "gpt-4o"}'),
        ("/openai/v1/models/%2e%2e/chat/completions", '{"model": "gpt-4o"}'),
        (CHAT, '{"model": "gpt-4o", "model": "gpt-4o-mini"}'),
        (CHAT, '{"model": "gpt-4o-mini", "Model": "gpt-4o"}'),
    ],
)
def test_what_two_parsers_could_read_differently_gets_400(site, target, body):
    key = site.issue(cap=10_000, models=["gpt-4o-mini"])

    assert Raw("POST", target, JSON, body.encode()).send(key)[0] == 400
    assert site.provider.bill() == 0


def test_administration_is_closed_and_the_refusal_says_how_to_open_it(site):
    key = site.issue()
    site.provider.served.clear()

    for asked in [
        "GET /openai/v1/organization/projects",
        "POST /openai/v1/organization/admin_api_keys",
        "GET /openai/v1/organization/usage/completions",
        "GET /openai/v1/organization/models",
        "POST /openai/v1/realtime/client_secrets",
        "POST /openai/v1/realtime/sessions",
        "DELETE /openai/v1/models/ft:gpt-4o:acme",
        "POST /openai/v1/fine_tuning/jobs",
        "GET /openai/v1/fine_tuning/jobs",
        "GET /openai/v1/chat/completions",
        "POST /openai/v1/not_invented_yet",
        "GET /anthropic/v1/organizations/api_keys",
        "POST /gemini/v1beta/tunedModels",
    ]:
        answer = key.request(*asked.split(), json={"model": "gpt-4o-mini"})
        assert (asked, answer.status_code, "allow_paths" in answer.text) == (asked, 403, True)
    # The proxy may be fetching a result that an earlier test began.
    assert {call.route for call in site.provider.served} <= {"object"}


def test_headers_that_choose_the_providers_account_go_only_with_ones_own_credential(site):
    key = site.issue()
    chosen = {"OpenAI-Project": "p", "OpenAI-Organization": "o", "X-Goog-User-Project": "g"}

    for caller in (key, key._replace(token="my-own")):
        assert caller.post(CHAT, chat(), headers=chosen).status_code == 200
    workspace = {"anthropic-workspace-id": "w"}
    assert key.post(MESSAGES, chat(model="claude-haiku-4-5"), headers=workspace).status_code == 200

    orgs, own, claude = (call for call in site.provider.served if call.micros)
    assert [name for name in chosen if name in orgs.headers] == []
    assert [name for name in chosen if name in own.headers] == list(chosen)
    assert "anthropic-workspace-id" not in claude.headers


def test_a_header_that_chooses_the_model_is_dropped(site):
    key, name = site.issue(models=["gpt-4o-mini"]), "x-ms-model-mesh-model-name"

    key.post("/azure/openai/v1/chat/completions", chat(), headers={name: "gpt-4o"})

    assert [call for call in site.provider.served if name in call.headers] == []


def test_on_azure_the_path_names_the_model(site):
    key = site.issue(cap=10_000, models=["gpt-4o-mini"])

    assert key.post(AZURE.format("gpt-4o"), chat()).status_code == 403
    assert key.post(AZURE.format("gpt-4o-mini"), {"messages": []}).status_code == 200

    site.settles(lambda: site.budget(key), (MINI_MICROS, 0))
    assert site.provider.bill() == MINI_MICROS


@pytest.mark.parametrize("frame", [str, str.encode])
def test_a_frame_on_a_socket_is_held_to_the_model_list_and_the_cap(site, frame):
    key = site.issue(cap=2 * GPT_MICROS, models=["gpt-4o"])

    def ask(fields):
        url = f"ws{key.proxy.url[4:]}/openai/v1/responses"
        with (
            suppress(WebSocketException),
            connect(url, additional_headers=key.headers("")) as socket,
        ):
            socket.send(frame(f'{{"max_output_tokens": 100, {fields}}}'))
            while (kind := json.loads(socket.recv(60))["type"]) != "error":
                if kind == "response.completed":
                    return True
        return False

    for fields in [
        '"type": "response.create", "model": "gpt-5"',
        '"type": "response.create", "model": "gpt-4o", "MODEL": "gpt-5"',
        '"type": "x", "Type": "response.create", "model": "gpt-5"',
        '"type": "Response.Create", "model": "gpt-5"',
        '"type": "response.create", "model": "gpt-5", "temperature": NaN',
    ]:
        assert not ask(fields), fields
    answered = [ask('"type": "response.create", "model": "gpt-4o"') for _ in range(4)]

    assert (answered, site.provider.bill()) == ([True, True, False, False], 2 * GPT_MICROS)
    site.settles(lambda: site.budget(key), (2 * GPT_MICROS, 0))

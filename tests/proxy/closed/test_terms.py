"""Whose call it is, what its key may do, and what is booked when the call ends badly."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from hashlib import sha256

import pytest

from tests.proxy.closed.site import (
    CHAT,
    GPT_MICROS,
    HAIKU_MICROS,
    MESSAGES,
    MINI_MICROS,
    ORG_KEY,
    Key,
    Site,
    chat,
    message,
)
from tests.support.harness import pick
from tests.support.processes import Process, environment, wait_until
from tests.support.provider.calls import PLAN_TOKEN
from tests.support.provider.server import BUSY_KEY


def spend_by(site, dimension, **filters):
    rows = site.server.get("/v1/stats/analysis", by=dimension, **filters)["rows"]
    return {row[dimension]: row["amount_micros"] for row in rows if row["amount_micros"]}


def test_a_client_that_leaves_at_the_last_word_is_measured_with_no_budget(site):
    key = site.issue()

    with key.stream(CHAT, chat("[late]")) as response:
        next(line for line in response.iter_lines() if '"finish_reason": "stop"' in line)

    site.settles(lambda: site.server.amount(key=key.id), MINI_MICROS)


def test_only_the_reply_tells_a_plans_token_from_a_paid_one(site):
    for token, plan in [("sk-ant-oat01-federated", "api"), (PLAN_TOKEN, "subscription")]:
        assert Key(token, site.proxy).post(MESSAGES, message()).status_code == 200

        own = {"key": sha256(token.encode()).hexdigest()}
        site.settles(lambda own=own: spend_by(site, "plan", **own), {plan: HAIKU_MICROS})


def test_calls_under_way_when_the_proxy_is_killed_are_in_the_books_and_held(site):
    own = site.start_proxy("killed")
    key = site.issue(cap=10**6).at(own).known()

    with ThreadPoolExecutor(5) as pool:
        for is_streamed in (True, True, True, False, False):
            pool.submit(key.post, CHAT, chat("[wait]", max_tokens=100, stream=is_streamed))
        wait_until(lambda: site.provider.bill() == 5 * MINI_MICROS)
        time.sleep(1.5)  # the promise is for calls that have been upstream for a second
        own.kill()

    with closing(site.start_proxy("killed")):
        site.settles(lambda: pick(site.server.totals(key=key.id), "requests unmeasured"), (5, 5))
        assert site.budget(key)[1] >= 5 * MINI_MICROS


def test_tokens_a_minute_leave_out_what_was_read_from_the_cache(site):
    key = site.issue(tpm=10_000)

    statuses = [key.post(MESSAGES, message("[cached]")).status_code for _ in range(6)]

    assert statuses == [*[200] * 5, 429]


def test_a_call_whose_client_has_left_takes_no_place(site):
    key = site.issue(cap=10**6, max_parallel=1)

    with key.stream(CHAT, chat("[wait]")) as response:
        assert (response.status_code, key.post(CHAT, chat()).status_code) == (200, 429)

    site.settles(lambda: key.post(CHAT, chat()).status_code, 200, seconds=10)
    site.provider.go_on.set()
    site.settles(lambda: site.budget(key), (2 * MINI_MICROS, 0))


def test_an_opened_path_is_relayed_unchecked_and_recorded_as_unmeasured(site):
    key, theirs = site.issue(), site.issue().upload()

    assert key.post("/opened/v1/fine_tuning/jobs", {"model": "gpt-4o"}).status_code == 200
    site.settles(lambda: pick(site.server.totals(key=key.id), "requests unmeasured"), (1, 1))
    assert key.get(f"/opened/v1/files/{theirs}").status_code == 200
    assert site.provider.served[-1].credential == ORG_KEY
    assert key.get("/opened/v1/organization/projects").status_code == 403
    assert key.get("/opened/v1/fine_tuning/%2e%2e/organization/projects").status_code == 400


def test_an_upstreams_spares_serve_an_issued_key(site):
    key = site.issue(cap=10**6)

    assert key.post("/busy/v1/chat/completions", chat()).status_code == 200

    assert [call.credential for call in site.provider.served[-2:]] == [BUSY_KEY, ORG_KEY]
    site.settles(lambda: site.budget(key), (MINI_MICROS, 0))


def test_a_key_can_say_whose_call_it_is_beside_the_callers_own_credential(site):
    key = site.issue(cap=2 * MINI_MICROS, models=["gpt-4o-mini"])
    own, named = Key("my-own", site.proxy), {"X-Meterbook-Key": key.token}
    site.provider.served.clear()

    assert own.post(CHAT, chat(), headers={"X-Meterbook-Key": "mb-unknown"}).status_code == 401
    assert own.post(CHAT, chat(model="gpt-4o"), headers=named).status_code == 403
    assert [own.post(CHAT, chat(), headers=named).status_code for _ in range(3)] == [200, 200, 402]

    assert {call.credential for call in site.provider.served} == {"my-own"}
    assert [call for call in site.provider.served if key.token in str(call.headers)] == []
    site.settles(lambda: spend_by(site, "account", key=key.id), {key.account: 2 * MINI_MICROS})


@pytest.mark.parametrize("terms", [{}, {"cap": 10**6}, {"models": ["claude-*"]}])
def test_ones_own_credential_is_relayed_on_any_path_beside_a_key(site, terms):
    named = {"X-Meterbook-Key": site.issue(**terms).token}

    answer = Key("my-own", site.proxy).get("/anthropic/v1/organizations/me", headers=named)

    assert (answer.status_code, site.provider.served[-1].credential) == (200, "my-own")


def test_naming_a_key_never_lends_the_orgs_credential_to_a_closed_path(site):
    key, other = site.issue(), site.issue()
    named, path = {"X-Meterbook-Key": key.token}, "/openai/v1/organization/projects"
    site.provider.served.clear()

    site.proxy.client.get(path, headers=named)
    key.get(path, headers=named)
    other.get(path, headers=named)
    key.get(path, headers=named | {"x-api-key": "my-own"})

    assert [call for call in site.provider.served if call.credential == ORG_KEY] == []
    assert [call for call in site.provider.served if "mb-" in str(call.headers)] == []


def test_a_plans_calls_are_its_persons_and_use_up_no_cap(site):
    key = site.issue(cap=2 * HAIKU_MICROS)
    own, named = Key(PLAN_TOKEN, site.proxy), {"X-Meterbook-Key": key.token}

    statuses = [own.post(MESSAGES, message(), headers=named).status_code for _ in range(4)]

    assert statuses == [200] * 4
    on_the_plan = {"subscription": 4 * HAIKU_MICROS}
    site.settles(lambda: spend_by(site, "plan", account=key.account), on_the_plan)
    assert site.budget(key) == (0, 0)


def test_only_a_key_that_names_accounts_may_say_whom_to_bill(site):
    limit = {"period": "month", "action": "block", "limit_micros": MINI_MICROS}
    site.server.put("/v1/budgets/acme", **limit, where={"account": ["acme"]})
    backend, plain = site.issue(names_accounts=True), site.issue()
    acme, zenith = ({"X-Meterbook-Account": name} for name in ("acme", "zenith"))

    for caller in (plain, Key("my-own", site.proxy)):
        assert caller.post(CHAT, chat(), headers=acme).status_code == 403
    answers = [backend.post(CHAT, chat(), headers=each) for each in (acme, acme, zenith, {})]

    assert [answer.status_code for answer in answers] == [200, 402, 200, 200]
    billed = dict.fromkeys(["acme", "zenith", backend.account], MINI_MICROS)
    site.settles(lambda: spend_by(site, "account", key=backend.id), billed)
    store = backend.post("/openai/v1/vector_stores", {}, headers=zenith).json()["id"]
    reads = [backend.get(f"/openai/v1/vector_stores/{store}", headers=h) for h in (zenith, acme)]
    assert [read.status_code for read in reads] == [200, 404]


def test_a_key_from_the_file_has_the_terms_of_an_issued_one(site):
    terms = {
        "listed": {"models": ["gpt-4o-mini"], "upstreams": ["openai"]},
        "paced": {"rpm": 1, "project": "search", "tags": {"customer": "x"}},
        "counted": {"tpm": 300, "max_parallel": 1},
        "backend": {"names_accounts": True},
        "ended": {"expires_at": "2001-01-01T00:00:00Z"},
        "lasting": {"expires_at": "2999-01-01T00:00:00Z"},
    }
    keys = [{"id": name, "token": name, "account_id": name} | terms[name] for name in terms]

    with closing(site.start_proxy("with-keys", keys=keys)) as proxy:

        def ask(name, path=CHAT, model="gpt-4o-mini", **headers):
            return Key(name, proxy).post(path, chat(model=model), headers=headers).status_code

        azure, named = "/azure/openai/v1/chat/completions", {"X-Meterbook-Account": "customer"}
        assert [ask("listed"), ask("listed", model="gpt-4o"), ask("listed", azure)] == [
            200,
            403,
            403,
        ]
        assert [ask(name) for name in ("paced", "paced", "counted", "counted")] == [200, 429] * 2
        assert [ask("backend", **named), ask("lasting", **named)] == [200, 403]
        assert [ask("ended"), ask("lasting")] == [401, 200]
        assert ask("lasting", "/openai/v1/fine_tuning/jobs") == 403
        labels = {"account": "paced", "project": "search", "tag.customer": "x"}
        site.settles(lambda: site.server.amount(**labels), MINI_MICROS)
        site.settles(lambda: site.server.amount(account="customer"), MINI_MICROS)


def test_a_proxy_that_has_never_had_a_policy_is_not_ready(site):
    key = site.issue()
    with socket.socket() as nobody_listens:
        nobody_listens.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{nobody_listens.getsockname()[1]}"
        with closing(site.start_proxy("cut-off", url, require_keys=True)) as proxy:
            answer = key.at(proxy).post(CHAT, chat())

            assert (answer.status_code, "Retry-After" in answer.headers) == (503, True)
            assert proxy.client.get("/ready").status_code == 503
            assert proxy.health()["policy"] != "ok"
    assert site.proxy.client.get("/ready").status_code == 200


@pytest.fixture
def own_site(tmp_path, templates):
    with ExitStack() as stack:
        yield Site(stack, tmp_path, templates)


def test_a_revoked_key_stays_refused_when_an_older_backup_is_restored(own_site, tmp_path):
    site, key = own_site, own_site.issue()
    restored = str(tmp_path / "restored")

    def run(*arguments):
        command = Process(tmp_path / arguments[0], arguments, environment(site.settings))
        assert command.process.wait(60) == 0, command.output()

    run("backup", tmp_path / "monday")
    site.server.delete(f"/v1/keys/{key.id}")
    site.settles(lambda: key.get("/openai/v1/models").status_code, 401)
    site.server.close()
    run("restore", tmp_path / "monday", "--data", restored)
    site.server = site.start_server(
        site.server.url.removeprefix("http://"), METERBOOK_DATA=restored
    )
    newer = site.issue()

    assert key.post(CHAT, chat()).status_code == 401
    site.proxy.kill()
    proxy = site.start_proxy("first")
    assert [each.at(proxy).post(CHAT, chat()).status_code for each in (newer, key)] == [200, 401]


@pytest.mark.parametrize(
    ("asked", "status"),
    [(f"POST {CHAT}", 402), (f"POST {MESSAGES}/count_tokens", 200), ("GET /openai/v1/models", 200)],
    ids=["refused", "counting tokens", "listing models"],
)
def test_a_spent_key_cannot_use_up_the_orgs_ten_thousand_projects(site, asked, status):
    key = site.issue(cap=1)
    assert key.post(CHAT, chat()).status_code == 200
    body = chat(model="gpt-4o") if asked.startswith("POST") else None

    for n in range(210):
        project = {"X-Meterbook-Project": f"project-{n}"}
        assert key.request(*asked.split(), project, json=body).status_code == status
    other = site.issue(project="real")
    assert other.post(CHAT, chat(model="gpt-4o")).status_code == 200

    site.settles(lambda: spend_by(site, "project", key=other.id), {"real": GPT_MICROS})
    rows = site.server.get("/v1/stats/analysis", by="project", key=key.id, limit=1_000)["rows"]
    assert sum(row["project"].startswith("project-") for row in rows) <= 200

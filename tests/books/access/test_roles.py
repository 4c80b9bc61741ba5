import json

import pytest

from meterbook.books.access.tokens import TokenRequest, create_token
from meterbook.core.errors import Forbidden
from meterbook.core.scope import Scope
from meterbook.reports.stats.overview import OverviewSelection, overview
from meterbook.server.api.app import ROUTES
from tests.support.harness import Caller, call, control, pick

ANA = {"account_id": "ana"}
USERS_MAY = {
    "GET /v1/stats/overview",
    "GET /v1/stats/analysis",
    "GET /v1/stats/events",
    "GET /v1/stats/activity",
    "GET /v1/exports/requests",
    "GET /v1/exports/ledger",
    "GET /v1/exports/breakdown",
    "GET /v1/ledger/entries",
    "GET /v1/ledger/balances",
    "GET /v1/statement",
    "GET /ui/stacks",
    *(f"GET /ui/exports/{what}" for what in ("requests", "ledger", "breakdown")),
    *(f"GET /v1/stats/{what}" for what in ("change", "kinds", "forecast", "session")),
    "GET /ui/sessions",
}
NEEDED = {
    "/v1/stats/session": {"session": "s"},
    "/ui/exports/breakdown": {"by": "key"},
    "/v1/stats/analysis": {"by": "model"},
    "/ui/stacks": {"by": "model"},
    "/v1/exports/breakdown": {"by": "key"},
    "/ui/names": {"kind": "account", "text": "ana"},
    "/ui/explanation": {"event_id": "e"},
    "/v1/statement": {"month": "2026-08"},
    "/v1/diagnostics/gaps": {"source_id": "s"},
    "/v1/reconciliation": {"month": "2026-03", "provider": "p"},
    "/v1/quotas/history": {"upstream": "u"},
}
OF_THE_CALLER = ("/ui/viewer", "/ui/refusals")
SENDING = (":batch", "/litellm", "/traces", "/logs")
OWN_KEYS = {
    "GET /v1/keys",
    "GET /v1/holds",
    "GET /v1/budgets",
    "GET /ui/tags",
    *(f"GET {path}" for path in OF_THE_CALLER),
}
LEADS_MAY = (
    USERS_MAY
    | OWN_KEYS
    | {
        "GET /v1/stats/realtime",
        "GET /v1/stats/latency",
        "GET /v1/stats/health",
        "GET /v1/stats/rankings",
        "GET /v1/stats/prometheus",
        "GET /v1/exports/executions",
        "GET /v1/exports/focus",
        "GET /ui/exports/focus",
        "GET /ui/exports/executions",
        "GET /ui/explanation",
        "GET /v1/statement",
        "GET /v1/directory",
    }
)
INGEST_MAY = {
    "POST /v1/usage-events:batch",
    "POST /v1/sources/litellm",
    "POST /v1/traces",
    "POST /v1/logs",
    "POST /v1/imports/describe",
    "GET /v1/diagnostics/completeness",
    "GET /v1/diagnostics/gaps",
    "POST /v1/diagnostics/confirm-lost",
    "POST /v1/diagnostics/stream-switch",
}


def statuses(caller):
    """What every route, the dashboard's too, answers to a call with no parameters."""
    return {
        f"{r.method} {r.path}": caller.request(r.method, r.path, {}).status_code for r in ROUTES
    }


def is_installation_wide(route):
    return "/prices" in route or route.endswith(("/set-back", "/channels/{channel_id}"))


def test_each_role_against_every_route(books):
    def allowed(caller):
        return {route for route, status in statuses(caller).items() if status != 403}

    assert set(statuses(Caller(books.client, "wrong")).values()) == {401}
    assert allowed(books.as_("user", **ANA)) == USERS_MAY | OWN_KEYS | {"POST /v1/keys"}
    assert allowed(books.as_("ingest")) == INGEST_MAY
    everything = allowed(books)
    following = {"GET /v1/proxy/policy", "POST /v1/proxy/spend", "POST /v1/proxy/objects"}
    assert allowed(books.as_("proxy")) == following | {
        r for r in INGEST_MAY if ":batch" in r or "diagnostics" in r
    }
    admins = allowed(books.as_("admin"))
    assert everything - admins == set(filter(is_installation_wide, everything)) | following
    reads = {
        route
        for route in admins
        if route.startswith("GET ") and route not in INGEST_MAY and "/usage/" not in route
    }
    assert allowed(books.as_("viewer")) - {"POST /ui/names"} == reads - {
        "GET /v1/tokens",
        "GET /v1/sign-ins",
        "GET /v1/channels",
    }
    assert allowed(books.as_("viewer", team="red")) == LEADS_MAY
    assert books.client.get("/v1/stats/overview").status_code == 401


def test_an_admin_cannot_reach_another_org_by_any_route(books):
    admin = books.as_("admin")
    bodies = {
        "/v1/ledger/entries": {"entry_id": "e", "kind": "topup", "amount_micros": 1, **ANA},
        "/v1/tokens": {"role": "admin"},
        "/ui/bills": {"lines": [], "currency": "", "places": 2},
        "/ui/keys/staff": {"people": []},
        "/v1/accounts/erase": ANA,
        "/ui/names": {"kind": "account", "texts": ["ana"]},
        "/v1/reviews/resolve": {"event_id": "e", "to": "org"},
        "/v1/keys/assign": {"key": "k", "effective_from": "2026-01-01", **ANA},
        "/v1/diagnostics/confirm-lost": {"source_id": "s", "seqs": [1]},
        "/v1/diagnostics/stream-switch": {"source_id": "s", "floor_seq": 1},
        "/v1/imports/describe": {"summary": {}},
        "/v1/imports/replace": {"rows": [["e", 0, "", 0, 0, "", "", ""]]},
        "/v1/statement/close": {"month": "2026-01"},
        "/v1/keys": ANA,
        "/v1/accounts/offboard": ANA,
        "/v1/budgets/{budget_id}": {"period": "day", "action": "alert", "limit_micros": 1},
        "/v1/fixed-costs/{cost_id}": {"amount_micros": 1, "from_month": "2026-01", **ANA},
        "/v1/markups/{markup_id}": {"multiplier": "2", "effective_from": "2026-01-01"},
        "/v1/reviews/rejudge": {"key": "k"},
        "/v1/directory": {"entries": [{"kind": "key", "id": "k"}]},
        "/v1/quotas": {"snapshots": [{"upstream": "u", "observed_at": "2026-01-01T00:00:00Z"}]},
    }

    for route in statuses(admin):
        method, path = route.split()
        if method == "GET" and not is_installation_wide(route) and path not in OF_THE_CALLER:
            assert admin.refusal(method, path, org_id="b", **NEEDED.get(path, {}))[0] == 403, route
        elif path.startswith(("/v1/bills", "/v1/keys/staff")):
            bill = "day,model,amount,provider\n2026-03-01,m,1,p"
            answer = books.client.request(
                method, f"{path}?org_id=b", content=bill, headers=admin.headers
            )
            assert answer.status_code == 403, route
        elif (
            path.startswith(
                ("/v1/keys/", "/v1/budgets/", "/v1/holds/", "/v1/markups/", "/v1/fixed-")
            )
            and method == "DELETE"
        ):
            assert admin.refusal(method, path, org_id="b")[0] == 403, route
        elif method in ("POST", "PUT", "PATCH") and not (
            is_installation_wide(route) or path.endswith((*SENDING, "/spend"))
        ):
            body = {"org_id": "b", "start": "2026-01-01", "end": "2027-01-01"}
            body = body if path.endswith("reprice") else {"org_id": "b"} | bodies.get(path, {})
            assert admin.refusal(method, path, body)[0] == 403, route
    assert (
        admin.post("/v1/control-events:batch", events=[control("c", org_id="b")])["rejected"] == 1
    )


def test_an_ingest_token_has_another_orgs_events_rejected_one_by_one(books):
    receipt = books.as_("ingest").collect(call("a", org_id="b"), call("b"))

    assert (receipt["accepted"], [error["index"] for error in receipt["errors"]]) == (1, [0])


def test_diagnostics_count_one_org_or_for_the_service_all(books):
    books.collect(call("a"), call("b", org_id="b"), call("c", org_id="b"))

    counts = [books.diagnostics(), books.diagnostics(org_id="b"), books.as_("admin").diagnostics()]

    assert [count["pending_events"] for count in counts] == [3, 2, 1]


def test_a_user_sees_money_and_only_their_own(books):
    books.send(
        call("a", output_tokens=1, credential_id="secret-upstream", **ANA),
        call("b", output_tokens=20, account_id="bo"),
        call("c", output_tokens=300, org_id="b", **ANA),
    )
    ana = books.as_("user", **ANA)

    by_model = ana.get("/v1/stats/analysis", by="model", start="2026-01-01")
    seen = json.dumps([ana.totals(), ana.requests(), ana.entries(), by_model])

    assert (ana.amount(), ana.balances(), len(ana.requests())) == (10, {"ana": -10}, 1)
    for hidden in ("tokens", "upstream", "execution", "measured", "unpriced", "quality", '"bo"'):
        assert hidden not in seen
    for params in ({"account": "bo"}, {"account": ["ana", ""]}, {"org_id": "b"}, {"upstream": "x"}):
        for path in ("stats/overview", "stats/events", "ledger/entries", "ledger/balances"):
            assert ana.refusal("GET", f"/v1/{path}", **params)[0] == 403
    for params in ({"by": "provider"}, {"by": "model", "sort": "total_tokens"}):
        assert ana.refusal("GET", "/v1/stats/analysis", **params)[0] == 403


def test_nothing_hidden_is_in_any_answer_that_a_user_can_get(books):
    today = {
        "at": books.now_ms,
        "ttft_ms": 1,
        "latency_ms": 1,
        "output_tokens": 77_777,
        "session_id": "s",
    }
    books.send(
        call("a", credential_id="HIDDEN", billable_amount="1.25", **today, **ANA),
        call("HIDDEN", account_id="HIDDEN", virtual_key_id="HIDDEN", model="HIDDEN", **today),
    )
    books.post("/v1/directory", entries=[{"kind": "upstream", "id": "HIDDEN", "name": "HIDDEN"}])
    ana = books.as_("user", **ANA)

    for route in USERS_MAY:
        path = route.split()[1]
        response = ana.request("GET", path, **NEEDED.get(path, {}))
        assert (response.status_code, "1250000" in response.text) == (200, True), route
        for hidden in ("HIDDEN", "77777", "tokens", "upstream", "measured", "cache_hit"):
            assert hidden not in response.text, route


def test_users_see_tokens_if_the_operator_says_so(open_with):
    books = open_with(users_see_tokens=True)
    books.send(call("a", output_tokens=7, **ANA))
    ana = books.as_("user", **ANA)

    assert ana.totals()["total_tokens"] == ana.requests()[0]["total_tokens"] == 7


def test_a_users_request_is_made_of_their_own_executions_alone(books):
    books.control(control("c", seat_id="s1"))
    same = {"request_id": "r", "virtual_key_id": "k", **ANA}
    books.send(
        call("ana's", status="error", output_tokens=1, **same),
        call("the org's", seat_id="other", model="hidden", billable_amount="9", **same),
    )
    ana = books.as_("user", **ANA)

    assert pick(books.totals(), "requests success") == (1, 1)
    assert pick(ana.totals(), "requests success failed amount_micros") == (1, 0, 1, 10)
    assert [pick(r, "outcome model amount_micros") for r in ana.requests()] == [("failed", "m", 10)]


def test_a_user_is_told_what_is_pending_and_what_settled_late(books):
    used = {"output_tokens": 1, **ANA}
    books.send(
        call("1", request_id="unmeasured", **ANA),
        call("2", request_id="partial", usage_quality="partial", **used),
        call("3", request_id="unpriced", model="?", **used),
        call("4", request_id="late", **ANA),
        call("4", revision=1, **used),
        call("5", request_id="plain", **used),
    )

    assert {r["request_id"]: r["accounting"] for r in books.as_("user", **ANA).requests()} == {
        "unmeasured": "pending",
        "partial": "pending",
        "unpriced": "pending",
        "late": "late_settled",
        "plain": "settled",
    }


def test_a_token_for_one_key(books):
    books.send(*(call(key, virtual_key_id=key, output_tokens=1, **ANA) for key in ("k1", "k2")))
    books.entry("t", "topup", 5, **ANA)
    one = books.as_("user", key="k1", **ANA)

    assert (one.amount(), [entry["event_id"] for entry in one.entries()]) == (10, ["k1"])
    assert one.refusal("GET", "/v1/stats/overview", key="k2")[0] == 403
    assert one.refusal("GET", "/v1/ledger/balances")[0] == 403


def test_tokens_are_stored_hashed_and_can_be_revoked(books):
    made = books.post("/v1/tokens", role="admin", org_id="a")
    admin, other = Caller(books.client, made["token"]), books.as_("admin", "b")

    assert [made[field] in books.stored_text() for field in ("id", "token")] == [True, False]
    assert [token["id"] for token in admin.all("/v1/tokens")] == [made["id"]]
    assert admin.refusal("POST", "/v1/tokens", {"role": "service"})[0] == 403
    assert admin.refusal("POST", "/v1/tokens", {"role": "user", "account_id": ""})[0] == 400
    assert other.refusal("DELETE", f"/v1/tokens/{made['id']}")[0] == 404
    assert books.request("DELETE", f"/v1/tokens/{made['id']}").status_code == 204
    assert admin.refusal("GET", "/v1/stats/overview")[0] == 401


def test_the_scope_is_enforced_below_http(books):
    ana = Scope("user", "default", "ana")

    with pytest.raises(Forbidden):
        overview(books.db, ana, OverviewSelection(filters={"account": ["bo"]}), 0)
    with pytest.raises(Forbidden):
        overview(books.db, Scope("ingest", "default"), OverviewSelection(), 0)
    with pytest.raises(Forbidden):
        create_token(books.db, ana, TokenRequest("user", account_id="ana"), 0)


def test_a_teams_viewer_is_told_nothing_of_anyone_else(books):
    people = {"ana": "red", "HIDDEN": "HIDDEN"}
    books.post(
        "/v1/directory",
        entries=[{"kind": "account", "id": a, "team": t} for a, t in people.items()],
    )
    today = {"at": books.now_ms, "ttft_ms": 1, "latency_ms": 1, "session_id": "s"}
    books.send(
        call("e", output_tokens=1, **today, **ANA),
        call("HIDDEN", account_id="HIDDEN", model="HIDDEN", output_tokens=77_777, **today),
    )
    for account in people:
        books.post("/v1/keys", account_id=account)
    for name, more in {"each": {"each": "account"}, "teams": {"each": "team"}, "org": {}}.items():
        books.put(f"/v1/budgets/{name}", period="month", action="alert", limit_micros=50, **more)
    lead = books.as_("viewer", team="red")

    for route in LEADS_MAY:
        path = route.split()[1]
        booked = {"month": "2026-08", "basis": "booked"}
        needed = booked if "statement" in path else NEEDED.get(path, {})
        response = lead.request("GET", path, **needed)
        assert response.status_code == 200, route
        assert "HIDDEN" not in response.text, route
        assert "77777" not in response.text, route
    assert lead.amount() == 10
    assert lead.refusal("GET", "/ui/explanation", event_id="HIDDEN")[0] == 403
    assert [pick(b, "id value spent_micros") for b in lead.all("/v1/budgets")] == [
        ("each", "ana", 10),
        ("teams", "red", 10),
    ]
    for params in ({"account": "HIDDEN"}, {"team": "HIDDEN"}, {"org_id": "b"}):
        assert lead.refusal("GET", "/v1/stats/overview", **params)[0] == 403
        assert lead.refusal("GET", "/v1/statement", month="2026-08", **params)[0] == 403

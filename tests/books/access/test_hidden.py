"""What must not reach a reader, by any route that the reader may call."""

import pytest

from meterbook.core.provider_ids import without_ids
from meterbook.server.api.app import ROUTES
from tests.support.harness import ALWAYS, call, control, ms, pick

ANA = {"account_id": "ana"}
TIMED = {"ttft_ms": 1, "latency_ms": 2, "output_tokens": 1, "session_id": "s"}
CONTENT = "/v1/files/{id}/content"


def answers(caller, questions, **given):
    """The text of each answer. A route is asked each question whose parameters it takes."""
    for route in ROUTES:
        takes = {*getattr(route.params_type, "__struct_fields__", ())}
        takes |= {"session"} if "filters" in takes else set()
        for question in [{}, *questions] if route.method == "GET" else ():
            if question.keys() <= takes:
                params = {name: value for name, value in given.items() if name in takes} | question
                response = caller.request("GET", route.path, **params)
                assert response.status_code < 500, (route.path, params)
                yield f"{route.path} {params}", response.text


def in_team(books, account, team, since=None):
    entry = {"kind": "account", "id": account, "team": team}
    books.post("/v1/directory", entries=[entry], since=since)


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ("/v1/files/file-abc/content", CONTENT),
        ("/v1//%66iles//abc/content?after=file-abc", "/v1//files//{id}/content"),
        ("/v1/messages/batches/msgbatch_a/results", "/v1/messages/batches/{id}/results"),
        (
            "/v1/vector_stores/a/file_batches/b/files",
            "/v1/vector_stores/{id}/file_batches/{id}/files",
        ),
        ("/v1beta/batches/abc:cancel", "/v1beta/batches/{id}:cancel"),
        ("/async-invoke/arn:aws:bedrock:r:1:async-invoke%2Fabc", "/async-invoke/{id}/{id}"),
        ("/v2/widgets/wid_0123456789abcdefg/use", "/v2/widgets/{id}/use"),
        (CONTENT, None),
        ("/v1/messages/count_tokens", None),
        ("/v1/responses/compact", None),
        ("/v1beta/models/gemini-2.5-pro:streamGenerateContent", None),
        ("/openai/deployments/batch-gpt4o/chat/completions", None),
        ("/model/us.anthropic.claude-sonnet-4-20250514-v1%3A0/converse-stream", None),
        ("", None),
    ],
)
def test_an_endpoint_is_shown_without_its_ids(stored, shown):
    assert without_ids(stored) == (shown or stored) == without_ids(shown or stored)


def test_a_providers_ids_reach_only_admins_and_the_calls_owner(books):
    def fetch(name, **fields):
        ids = {
            "response_id": f"resp_SECRET{name}",
            "error_message": "No file-SECRET",
            "x": "SECRET",
        }
        ids["request_path"] = f"/v1/files/file-SECRET{name}/content"
        return call(name, **{"at": books.now_ms - 1} | TIMED | ANA | ids | fields)

    in_team(books, "ana", "red")
    books.control(control("c", account_id="ana", credential_id="own"))
    books.put("/v1/budgets/b", period="month", action="alert", limit_micros=1)
    books.put("/v1/channels/c", webhook="http://127.0.0.1:9/", alerts=["digest.weekly"])
    paths = [f"/v1/files/file-SECRET{name}/content" for name in "ab"]
    each = {"where": {"endpoint": paths, "team": ["red"]}, "overrides": {paths[0]: 7}}
    books.put(
        "/v1/budgets/e", period="month", action="alert", limit_micros=9, each="endpoint", **each
    )
    books.send(
        fetch("a", source="proxy", hold_micros=5),
        fetch("doubtful", virtual_key_id="k", credential_id="other"),
        fetch("dead", at="2099-01-01T00:00:00Z"),
    )
    books.collect(fetch("a", output_tokens=2), fetch("b"))
    books.project()  # so that one call is read from the rollups, and one from the log
    questions = [{"by": "endpoint"}, {"by": "model,endpoint"}, {"event_id": "a"}, {"session": "s"}]
    viewer, lead = books.as_("viewer"), books.as_("viewer", team="red")

    for reader in (viewer, lead):
        assert [asked for asked, text in answers(reader, questions) if "SECRET" in text] == []
        rows = reader.get("/v1/stats/analysis", by="endpoint")["rows"]
        assert [pick(row, "endpoint amount_micros") for row in rows] == [(CONTENT, 20)]
        budgets = [b for b in reader.all("/v1/budgets", limit=1) if b["id"] == "e"]
        assert [pick(b, "value limit_micros spent_micros") for b in budgets] == [
            (CONTENT, 7, 10),
            (CONTENT, 9, 10),
        ]
        (stack,) = reader.get("/ui/stacks", by="endpoint")["stacks"]
        assert (stack["id"], stack["figures"][-1]) == (CONTENT, "20")
        (row,) = reader.get("/v1/stats/latency", by="endpoint")["rows"]
        assert pick(row, "id samples") == (CONTENT, 2)
        exported = reader.request("GET", "/v1/exports/executions", endpoint=CONTENT).text
        assert (reader.amount(endpoint=CONTENT), exported.count(CONTENT)) == (20, 2)
        assert reader.refusal("GET", "/v1/stats/events", endpoint="/v1/files/a/content")[0] == 403
    for path in ("/ui/conflicts", "/v1/dead-letters", "/v1/reviews", "/v1/holds"):
        assert len(viewer.all(path)) == 1
    assert viewer.all("/ui/conflicts")[0]["copy"]["output_tokens"] == 2

    (explained,) = books.as_("admin").get("/ui/explanation", event_id="a")["executions"]
    assert explained["execution"]["response_id"] == explained["raw_event"]["response_id"]
    own = books.as_("user", **ANA).requests(id="a")
    assert [request["endpoint"] for request in own] == ["/v1/files/file-SECRETa/content"]


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_lead_sees_nothing_that_a_member_did_after_leaving(books):
    def after(name, at):
        labels = dict.fromkeys(("project", "session_id", "virtual_key_id", "client"), "later")
        return call(name, at, **TIMED | ANA | labels, model="later", tags={"later": "later"})

    books.now_ms = ms("2026-04-20T00:00:00Z")
    in_team(books, "ana", "red", "2026-01-01")
    in_team(books, "ana", "blue", "2026-04-01")
    books.send(
        call("before", tags={"customer": "x"}, **TIMED, **ANA),
        after("later-1", "2026-04-01T00:00:00Z"),
        after("later-2", books.now_ms),
    )
    lead, march = books.as_("viewer", team="red"), {"start": "2026-03-01", "end": "2026-04-01"}
    questions = [
        *({"by": by} for by in ("project", "session", "key")),
        *({"id": "later-1"}, {"event_id": "later-1"}, {"month": "2026-04", "by": "project"}),
        {"previous_start": "2026-04-01", "previous_end": "2026-05-01"},
    ]

    for within in (march, {}):
        assert [q for q, text in answers(lead, questions, **within) if "later" in text] == []
    assert [lead.get("/ui/tags", **march), books.get("/ui/tags")] == [
        ["customer"],
        ["customer", "later"],
    ]


@pytest.mark.parametrize("engine", ["sqlite"])
def test_an_explanation_tells_a_lead_of_nobody_outside_the_team(books):
    in_team(books, "ana", "red")
    books.send(
        call("ours", request_id="r", **ANA),
        call("HIDDEN", request_id="r", account_id="HIDDEN"),
        call("moved", virtual_key_id="k", account_id="HIDDEN", quota_headers={"HIDDEN": "1"}),
    )
    books.post("/v1/keys/assign", key="k", effective_from=ALWAYS["start"], commit=True, **ANA)
    lead = books.as_("viewer", team="red")

    for any_id, event_id in (("r", "ours"), ("moved", "moved")):
        answer = lead.get("/ui/explanation", event_id=any_id)
        assert [each["raw_event"]["event_id"] for each in answer["executions"]] == [event_id]
        assert "HIDDEN" not in str(answer)


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_budget_names_nobody_else_to_a_lead_and_no_upstream_to_a_user(books):
    def budget(name, **fields):
        books.put(f"/v1/budgets/{name}", period="total", action="alert", limit_micros=99, **fields)

    def shown(caller):
        return [pick(b, "id value spent_micros") for b in caller.all("/v1/budgets")]

    in_team(books, "ana", "red")
    books.send(
        call("before", virtual_key_id="k", account_id="bo", output_tokens=1),
        call(
            "after",
            "2026-05-01T00:00:00Z",
            virtual_key_id="k",
            credential_id="up",
            output_tokens=2,
            **ANA,
        ),
    )
    books.post("/v1/keys/assign", key="k", effective_from="2026-04-01", commit=True, **ANA)
    budget("key", where={"key": ["k"]}, each="account")
    budget("keys", where={"account": ["ana"]}, each="key", overrides={"bo's": 1})
    budget("team", where={"team": ["red"]}, each="account", overrides={"bo": 1})
    budget("upstreams", where={"account": ["ana"]}, each="upstream")

    theirs = [("key", "ana", 20), ("keys", "k", 20), ("team", "ana", 20)]
    assert shown(books.as_("viewer", team="red")) == [*theirs, ("upstreams", "up", 20)]
    assert shown(books.as_("user", **ANA)) == [*theirs, ("upstreams", "", 20)]

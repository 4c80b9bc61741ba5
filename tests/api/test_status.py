import re

from tests.harness import call, pick


def test_health_shows_the_queue_and_says_when_no_pipeline_runs(books):
    books.send(call("a"))
    books.collect(call("b"))
    books.now_ms += 2_000
    names = "status queue_depth projector_lag_ms"
    assert pick(books.client.get("/health").json(), names) == ("ok", 1, 2_000)

    books.now_ms += 60_000

    assert books.client.get("/health").json()["problem"] == "the pipeline is not running"


def test_every_reference_in_the_openapi_document_resolves(books):
    response = books.client.get("/openapi.json")
    document = response.json()

    named = set(re.findall(r'"\$ref":"([^"]+)"', response.text))
    assert named == {f"#/components/schemas/{name}" for name in document["components"]["schemas"]}
    overview = document["paths"]["/v1/stats/overview"]["get"]
    assert {"start", "grain", "model"} <= {p["name"] for p in overview["parameters"]}


def test_an_unknown_route_or_method_has_the_shape_of_every_error(books):
    assert books.refusal("GET", "/v1/nothing")[0] == 404
    assert books.refusal("GET", "/v1/usage-events:batch")[0] == 405

import re
from pathlib import Path

import pytest

from tests.support.harness import call, pick


def test_health_shows_the_queue_and_says_when_no_pipeline_runs(books):
    books.send(call("a"))
    books.collect(call("b"))
    books.now_ms += 2_000
    names = "status queue_depth projector_lag_ms"
    assert pick(books.client.get("/health").json(), names) == ("ok", 1, 2_000)

    books.now_ms += 60_000

    assert books.client.get("/health").json()["problem"] == "the pipeline is not running"
    assert books.client.get("/ready").status_code == 200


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


def test_a_refused_parameter_says_what_would_have_been_right(books):
    for route, params, message in [
        ("/v1/stats/overview", {"grain": "week"}, "grain: must be one of day, hour, month"),
        ("/v1/stats/overview", {"compare": "next"}, "compare: must be one of previous"),
        ("/v1/statement", {"month": "11/2026"}, "month: must be like 2026-11"),
    ]:
        assert books.refusal("GET", route, **params) == (400, message)


@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[::-1])]
)
def test_health_is_degraded_while_an_only_copy_is_lost(books, harm):
    def state():
        lost = re.search(r"\narchive_files_lost (\d+)", books.client.get("/metrics").text)
        return books.client.get("/health").json()["status"], lost[1]

    books.send(call("a"))
    books.archive("2026-06-01")
    (file,) = books.db.archive.folder.glob("raw-*")
    content = file.read_bytes()
    assert state() == ("ok", "0")

    harm(file)
    assert state() == ("degraded", "1")
    assert books.diagnostics()["segments"]["missing_files"] == 1

    file.write_bytes(content)
    assert state() == ("ok", "0")

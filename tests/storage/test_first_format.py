import json

from meterbook.core.digests import digest64
from meterbook.storage.migrations.raw_events_0003 import spelled_out
from tests.support.harness import call


def test_the_numbers_that_stood_for_names_are_frozen():
    names = json.loads(spelled_out(json.dumps({f"#{n}": 0 for n in range(49)})))

    assert digest64([*names]) == -4546824867486238392


def test_a_field_named_like_one_of_those_numbers_is_not_taken_for_it(books):
    assert json.loads(spelled_out('{"#0": "a", "##0": "b"}')) == {"event_id": "a", "#0": "b"}
    assert spelled_out(' {"#0": "b"}') == '{"#0": "b"}'

    books.send(call("a") | {"#0": "b", "#26": 5})

    (shown,) = books.get("/ui/explanation", event_id="a")["executions"]
    assert [*shown["raw_event"].items()] == [*call("a").items(), ("#0", "b"), ("#26", 5)]
    assert books.totals()["output_tokens"] == 0

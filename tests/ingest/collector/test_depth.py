import json

from meterbook.core.scope import SERVICE
from meterbook.ingest.collector.control import ingest_control_events
from meterbook.ingest.collector.ingest import ingest
from tests.support.harness import call


def event_with(name, value):
    return f'{json.dumps(call(name, output_tokens=1))[:-1]}, "zz": {value}}}'.encode()


def test_an_event_is_refused_or_projected_however_deeply_it_is_nested(books):
    nested = [event_with(str(n), "[" * n + "]" * n) for n in range(499, 1_100)]
    wide = event_with("wide", json.dumps([[], {}, '\\"[{'] * 1_000))

    receipt = ingest(books.db, SERVICE, [*nested, wide], books.now_ms)
    books.project()

    assert (receipt.accepted, receipt.rejected, books.amount()) == (2, 600, 20)
    assert receipt.errors[0].message == "the event is nested too deeply"


def test_a_control_event_nested_too_deeply_is_refused(books):
    receipt = ingest_control_events(books.db, SERVICE, [event_with("a", "[" * 5_000 + "]" * 5_000)])

    assert receipt.errors[0].message == "the event is nested too deeply"

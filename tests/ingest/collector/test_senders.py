import random

from meterbook.ingest.collector import senders
from meterbook.ingest.collector.sequences import of_numbers, union, without
from tests.support.harness import call, pick


def numbered(*numbers, org="default", source="s"):
    return [call(f"e{n}", org_id=org, source_id=source, source_seq=n) for n in numbers]


def state(caller, **params):
    (source,) = caller.get("/v1/diagnostics/completeness", **params)["sources"]
    return pick(source, "status contiguous_seq gap_count tail_pending known_loss_count")


def test_ranges_behave_as_sets():
    rng = random.Random(1)
    for _ in range(300):
        a, b = ({rng.randrange(30) for _ in range(rng.randrange(25))} for _ in range(2))
        assert union(of_numbers(a), of_numbers(b)) == of_numbers(a | b)
        assert without(of_numbers(a), of_numbers(b)) == of_numbers(a - b)


def test_a_gap_is_named_until_it_is_filled_or_given_up(books):
    sender, of_source = books.as_("ingest"), {"source_id": "s", "org_id": "default"}
    rejected = call("bad", source_id="s", source_seq=3, input_tokens=-1)
    receipt = sender.post(
        "/v1/usage-events:batch", events=[*numbered(1, 2, 5), rejected], allocated_seq=7
    )
    assert (receipt["contiguous_seq"], state(sender)) == ({"s": 2}, ("middle_gap", 2, 2, 2, 0))
    gaps = sender.get("/v1/diagnostics/gaps", limit=3, **of_source)
    assert pick(gaps, "missing_seqs truncated") == ([3, 4, 6], True)
    assert books.diagnostics()["sources"][0]["missing"] == [[3, 4], [6, 7]]

    assert sender.collect(*numbered(3, 1))["contiguous_seq"] == {"s": 3}
    lost = sender.post("/v1/diagnostics/confirm-lost", seqs=[2, 4, 99], **of_source)
    assert (lost, state(sender)) == ({"promoted": 1, "contiguous_seq": 5}, ("tail_gap", 5, 0, 2, 1))

    sender.collect(*numbered(4, 6, 7))
    assert state(sender) == ("ok", 7, 0, 0, 0)
    books.now_ms += 25 * 3_600_000
    assert state(sender)[0] == "silent"
    assert "contiguous_seq" not in sender.collect(call("plain"))


def test_a_floor_is_set_once_and_never_lowered(books):
    def switch(floor):
        return books.post("/v1/diagnostics/stream-switch", source_id="s", floor_seq=floor)

    books.collect(*numbered(101))

    assert switch(100) == {"applied": True, "contiguous_seq": 101}
    assert switch(100) == switch(5) == {"applied": False, "contiguous_seq": 101}


def test_one_count_for_all_orgs_has_no_gap_and_a_count_for_each_hides_none(books):
    books.collect(*numbered(1, 3, org="a"), *numbered(2, org="b"))
    lost = books.post("/v1/diagnostics/confirm-lost", source_id="s", org_id="a", seqs=[2])
    assert (lost["promoted"], state(books, org_id="a")) == (0, ("ok", 3, 0, 0, 0))

    each = [*numbered(1, 3, org="c", source="t"), *numbered(1, 2, 3, org="d", source="t")]
    assert books.collect(*each)["contiguous_seq"] == {"t": 1}
    books.as_("ingest", "e").collect(*numbered(5, org="e"))
    assert state(books, org_id="e") == ("middle_gap", 0, 4, 0, 0)


def test_endless_gaps_take_bounded_room_and_are_counted_as_lost(books, monkeypatch):
    monkeypatch.setattr(senders, "RANGES_MAX", 4)

    books.collect(*numbered(1, 3, 5, 7, 9))

    assert state(books) == ("middle_gap", 7, 1, 0, 3)


def test_a_canary_is_taken_from_any_sender_and_checked_with_no_token(books):
    def check(event_id):
        return books.client.get("/internal/canary-check", params={"event_id": event_id}).json()

    canary = call("canary-1", org_id="__canary__", virtual_key_id="__canary__", total_tokens=1)
    books.as_("ingest").collect(canary, call("real"))
    assert pick(check("canary-1"), "ods_received dwd_projected") == (True, False)
    books.project()

    assert (set(check("canary-1").values()), set(check("real").values())) == ({True}, {False})
    assert books.totals()["requests"] == 1

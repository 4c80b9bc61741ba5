from tests.support.harness import call


def batches(books):
    return books.sql("SELECT batch_no, last_ods_id FROM raw_batches ORDER BY 1")


def test_a_batch_goes_with_the_last_of_its_events(books):
    books.send(call("a", at="2026-03-01T10:00Z"), call("b", at="2026-04-01T10:00Z", note="ours"))

    books.archive("2026-03-15")
    assert (batches(books), len(books.stored_json())) == ([(1, 2)], 1)

    books.archive("2026-04-15")
    assert batches(books) == []
    assert '"note":"ours"' in books.request("GET", "/ui/explanation", event_id="b").text


def test_large_events_make_several_batches(books):
    books.send(*(call(f"e{n}", output_tokens=1, note="x" * 70_000) for n in range(5)))

    assert (batches(books), books.amount()) == ([(1, 2), (3, 4), (5, 5)], 50)


def test_a_damaged_batch_shows_and_holds_up_no_other(open_with):
    books = open_with()
    books.price()
    books.collect(call("a", output_tokens=1))
    ((content,),) = books.sql("SELECT content FROM raw_batches")
    books.sql("UPDATE raw_batches SET content = :cut", cut=content[:-1] + bytes([content[-1] ^ 1]))

    books.send(call("b", output_tokens=2))

    assert (books.amount(), books.diagnostics()["pending_events"]) == (20, 1)
    assert books.breaches() == [
        "events: the batch of raw events from number 1 is missing or damaged"
    ]

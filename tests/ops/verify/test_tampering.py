import pytest

from tests.support.harness import call


@pytest.mark.parametrize(
    ("tampering", "named"),
    [
        (
            "UPDATE money_overview SET charge_micros = 1 WHERE grouping_no = 3 AND grain = 2",
            "rollup money_overview",
        ),
        ("UPDATE money_overview SET value_0 = 'x' WHERE value_0 = 'm'", "rollup money_overview"),
        ("DELETE FROM money_overview WHERE grain = 1", "overview: "),
        ("UPDATE book_rows SET amount_micros = 9 WHERE entry_no = 1", "default/a is settled at 9"),
        (
            "UPDATE book_rows SET entry_no = 0 WHERE entry_no = 1",
            "ledger: the entries of default/a",
        ),
        ("UPDATE book_rows SET booked_ms = 0 WHERE entry_no = 1", "ledger: 1 entries would be"),
        ("DELETE FROM book_rows WHERE fact_id = 0", "ledger: 3 entries were written"),
        (
            """UPDATE rate_cards SET card_json = replace(card_json, '"10"', '"11"')""",
            "amounts: default/b",
        ),
        ("UPDATE balances SET balance_micros = balance_micros + 1", "balance: default/'ana'"),
        ("DELETE FROM balances", "balance: default/'ana'"),
        ("UPDATE book_rows SET measures = measures - 1 WHERE event_seq = 1", "ledger in requests"),
        ("UPDATE book_rows SET label_no = 9 WHERE event_seq = 1", "labels: "),
        ("UPDATE label_sets SET project = 'x'", "labels: 3 rows of label_sets"),
        ("UPDATE attribute_sets SET card_id = 1", "labels: 2 rows of attribute_sets"),
        ("DELETE FROM attribute_sets", "labels: 2 rows of book_rows"),
        ("DELETE FROM book_rows WHERE event_seq = 1", "log: 3 projection events"),
        ("UPDATE book_rows SET reasoning_tokens = 1", "default/a has other usage"),
        ("UPDATE book_rows SET is_current = 0 WHERE event_id = 'a'", "events: default/a"),
        ("DELETE FROM raw_event_batches", "events: 2 were stored, but 0"),
        ("DELETE FROM id_runs WHERE source = ''", "ids: the index of requests"),
        ("DELETE FROM id_runs WHERE source <> ''", "ids: the index of responses"),
        ("UPDATE id_runs SET id_keys = substr(id_keys, 2)", "ids: a part of the index"),
        (
            "UPDATE raw_event_batches SET content = substr(content, 2)",
            "events: the batch of raw events from number 1",
        ),
        ("DELETE FROM raw_event_keys WHERE ods_id = 1", "events: the execution default/a"),
        ("UPDATE raw_event_keys SET digest_low = 0 WHERE ods_id = 2", "default/b has no key"),
        ("INSERT INTO raw_event_queue VALUES (2, 2, 'default', 0, 0)", "the execution default/b"),
    ],
)
def test_verify_names_what_was_tampered_with(open_with, cli, tampering, named):
    books = open_with()
    books.price()
    books.send(
        call("a", account_id="ana", output_tokens=1, request_id="r", response_id="x"),
        call("b", output_tokens=2),
    )
    books.entry("t", "topup", 5, account_id="ana")
    books.unlock_rows()
    assert cli("verify").code == 0

    books.sql(tampering)
    ran = cli("verify")

    assert (ran.code, named in ran.out) == (1, True), ran.out

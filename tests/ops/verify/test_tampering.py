import pytest

from tests.support.harness import call

UNLOCK_LEDGER = {
    "sqlite": ["DROP TRIGGER ledger_refuses_update", "DROP TRIGGER ledger_refuses_delete"],
    "postgresql": ["DROP TRIGGER ledger_refuses_changes ON ledger_entries"],
}


@pytest.mark.parametrize(
    ("tampering", "named"),
    [
        (
            "UPDATE money_overview SET charge_micros = 1 WHERE grouping_no = 3 AND grain = 2",
            "rollup money_overview",
        ),
        ("UPDATE money_overview SET value_0 = 'x' WHERE value_0 = 'm'", "rollup money_overview"),
        ("DELETE FROM money_overview WHERE grain = 1", "overview: "),
        (
            "UPDATE ledger_entries SET spend_delta_micros = 9 WHERE entry_no = 1",
            "ledger: the entries of default/a",
        ),
        ("UPDATE ledger_entries SET booked_ms = 0 WHERE entry_no = 1", "log: "),
        ("DELETE FROM ledger_entries WHERE kind = 'topup'", "ledger: 3 entries were written"),
        ("UPDATE balances SET balance_micros = balance_micros + 1", "balance: default/'ana'"),
        ("DELETE FROM balances", "balance: default/'ana'"),
        ("UPDATE projection_events SET label_no = 2 WHERE event_seq = 1", "log: "),
        ("UPDATE projection_events SET label_no = 9 WHERE event_seq = 1", "labels: "),
        ("UPDATE label_sets SET project = 'x'", "labels: 2 rows of label_sets"),
        ("UPDATE attribute_sets SET card_id = 1", "labels: 2 rows of attribute_sets"),
        ("DELETE FROM attribute_sets", "labels: 2 rows of usage_fact_dwd"),
        ("DELETE FROM projection_events WHERE event_seq = 1", "log: 2 projection events"),
        ("UPDATE usage_fact_dwd SET output_tokens = 0", "output_tokens"),
        ("DELETE FROM usage_fact_dwd WHERE event_id = 'a'", "events: default/a"),
        ("DELETE FROM raw_event_batches", "events: 2 were stored, but 0"),
        ("UPDATE fact_days SET last_request_no = 1", "events: 1 executions are on days"),
        (
            "UPDATE raw_event_batches SET content = substr(content, 2)",
            "events: the batch of raw events from number 1",
        ),
        ("DELETE FROM raw_event_keys WHERE ods_id = 1", "events: the execution default/a"),
        ("UPDATE raw_event_keys SET digest_low = 0 WHERE ods_id = 2", "default/b has no key"),
        ("INSERT INTO raw_event_queue VALUES (2, 2, 'default', 0, 0)", "the execution default/b"),
    ],
)
def test_verify_names_what_was_tampered_with(open_with, cli, engine, tampering, named):
    books = open_with()
    books.price()
    books.send(call("a", account_id="ana", output_tokens=1), call("b", output_tokens=2))
    books.entry("t", "topup", 5, account_id="ana")
    for statement in UNLOCK_LEDGER[engine]:
        books.sql(statement)
    assert cli("verify").code == 0

    books.sql(tampering)
    ran = cli("verify")

    assert (ran.code, named in ran.out) == (1, True), ran.out

from datetime import UTC
from decimal import Decimal
from hashlib import sha256
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import duckdb
import pytest

from meterbook.core.errors import BadInput
from meterbook.ingest.sources.records import Record
from meterbook.ingest.sources.table.cells import read_count, read_number, read_time
from meterbook.ingest.sources.table.events import TableFile
from meterbook.ingest.sources.table.mapping import FIELD_BY_NAME, FIELDS, FieldMap
from meterbook.ingest.sources.table.row_fields import TableOptions
from meterbook.ops.importing.following import ALL_TIME
from meterbook.ops.importing.storing import import_records
from tests.support.harness import ms

PLAIN = """\
event_time,model,input_tokens,billable_amount
2026-03-14 10:00:00,m,1200,0.5
2026-03-14 10:00:00,m,1200,0.5
2026-03-15 22:30:00,模型,7,
"""


@pytest.fixture
def read(tmp_path):
    def read_file(content, mapped=(), fixed=(), zone=UTC, **options):
        path = tmp_path / "calls [1].txt"
        if callable(content):
            content(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        chosen = TableOptions(FieldMap(dict(mapped), dict(fixed)), zone, **options)
        records = TableFile(path, chosen).records(lambda _: None, read_file.notes.append)
        return [f"{at}: {e}" if isinstance(e, BadInput) else e for at, e in records]

    read_file.notes = []
    return read_file


def test_the_recipe_for_ids_is_frozen(read):
    # sha256 of {"billable_amount":"0.5","event_time":1773482400000,"input_tokens":1200,"model":"m"}
    assert [event.event_id for event in read(PLAIN)[:2]] == [
        "row-89681f75974fb0023f734e59-1",
        "row-89681f75974fb0023f734e59-2",
    ]


def test_the_columns_that_are_read_by_themselves_are_frozen_with_it():
    in_ids = sorted((name, field) for name, field in FIELD_BY_NAME.items() if field in FIELDS)
    digest = sha256(str(in_ids).encode()).hexdigest()

    assert (len(in_ids), digest[:16]) == (56, "30e2fd10fe110fec")


def write_parquet(path):
    with duckdb.connect() as connection:
        connection.execute(
            "COPY (FROM (VALUES (TIMESTAMP '2026-03-14 10:00', 'm', 1200, 0.5::DOUBLE),"
            " ('2026-03-14 10:00', 'm', 1200, 0.5), ('2026-03-15 22:30', '模型', 7, NULL))"
            f" t(event_time, model, input_tokens, billable_amount)) TO '{path}' (FORMAT parquet)"
        )


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n").rstrip(),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", "\t"),
        "sep=;\n" + PLAIN.replace(",", ";").replace("0.5", "0,50").replace("1200", "1.200"),
        "Usage, March\n,,,\n\n" + PLAIN.replace("\n", "\n,,,\n\n"),
        PLAIN.replace("event_time,model,input_tokens", '"Timestamp", Model ,Input Tokens'),
        PLAIN.replace("\n", ",,\n").replace("1200", '"1,200"').replace(",7,", ",7.0,N/A"),
        PLAIN.replace("2026-03-14 10:00:00", "14.03.2026 10:00").replace(
            "2026-03-15 22:30:00", "3/15/2026 10:30 PM"
        ),
        PLAIN.replace("2026-03-14 10:00:00", '"Mar 14, 2026, 10:00 AM"').replace(
            "2026-03-15 22:30:00", "1773613800"
        ),
        PLAIN.replace("2026-03-14 10:00:00", "2026/3/14 18:00 +0800").replace(
            "2026-03-15", "15-Mar-26"
        ),
        PLAIN.replace("\n", ",0,SUCCESS\n").replace(
            "amount,0,SUCCESS", "amount,output_tokens,outcome"
        ),
        '{"event_time":"2026-03-14T10:00:00Z","model":"m",'
        '"input_tokens":1200,"billable_amount":0.50}\n\n'
        * 2
        + '{"model":"模型","event_time":1773613800000,"input_tokens":7,"prompt":"hello"}',
        write_parquet,
    ],
    ids=lambda saved: "",
)
def test_a_file_saved_another_way_gives_the_same_events(read, saved):
    def essence(events):
        return [
            (e.event_id, e.event_time, e.model, e.input_tokens, e.billable_amount) for e in events
        ]

    assert essence(read(saved)) == essence(read(PLAIN))


def test_an_accent_saved_as_two_characters_is_the_same_name(read):
    assert read(PLAIN.replace(",m,", ",e\u0301,")) == read(PLAIN.replace(",m,", ",é,"))


def test_a_time_without_a_zone_is_the_books_and_the_id_does_not_depend_on_it(read):
    in_tokyo = read(PLAIN, zone=ZoneInfo("Asia/Tokyo"))[0]

    assert (in_tokyo.event_time, in_tokyo.event_id) == (
        ms("2026-03-14T01:00"),
        read(PLAIN)[0].event_id,
    )


def test_bad_rows_are_named_by_line_and_the_rest_are_read(read):
    found = read(
        b"event_time,model,input_tokens\n"
        b'2026-03-14,"two\nlines",1\n'
        b"soon,m,1\n"
        b"2026-03-14,m,-4\n"
        b"2026-03-14,m\n"
        b"2026-03-14,caf\xe9,1\n"
        b"01/02/2026,m,1\n"
        b",m,1\n"
        b"2026-03-14,m,2\n"
        b'2026-03-14,"open,3\n2026-03-14,m,4\n'
    )

    assert [event if isinstance(event, str) else event.input_tokens for event in found] == [
        1,
        "line 4: event_time: 'soon' is not a time; write it like 2026-03-01 10:00:00",
        "line 5: input_tokens: expected `int` >= 0",
        "line 6: has 2 cells, but the header has 3",
        "line 7: model: is not UTF-8 text; save the file with that encoding",
        "line 8: event_time: '01/02/2026' could have the day or the month first; "
        "give --date-order dmy or mdy",
        "line 9: event_time: is empty",
        2,
        "line 11: its quotes do not match",
        4,
    ]


def test_a_databases_null_is_no_id_currency_or_outcome_but_nan_is_a_name(read):
    header = "timestamp,event_id,request_id,currency,outcome,project,account,billable_amount\n"
    rows = "2026-03-14,NULL,\\N,N/A,null,NULL,Nan,1.5\n" * 2

    assert read(header + rows) == read(
        "timestamp,account,billable_amount\n" + "2026-03-14,Nan,1.5\n" * 2
    )
    assert read(header + rows)[0].account_id == "Nan"


def test_neither_a_clear_key_nor_a_reply_is_taken(read):
    key = "sk-proj-abcdefghijklmnopqrstuv"
    header = "timestamp,key,account,upstream,completion,input_tokens\n"

    (event,) = read(f"{header}2026-03-14,{key},{key},spare,A SECRET REPLY,1")

    digest = sha256(key.encode()).hexdigest()
    assert (event.virtual_key_id, event.account_id, event.credential_id) == (
        digest,
        digest,
        "spare",
    )
    assert (event.completion, read.notes) == (None, ["Columns not used: 'completion'"])


def test_an_outcome_is_read_in_its_usual_words_and_no_other(read):
    words = ["OK", "200", "Completed", "incomplete", "not_found_error", "rate-limit-exceeded"]
    words += ["server_error", "429", "aborted", "no error", "without_error", "pending"]
    rows = "".join(f"\n2026-03-14,{word}" for word in words)

    *events, negated, without, odd = read("timestamp,outcome" + rows)

    assert [(e.request_status, e.http_status_code) for e in events] == [
        *[("success", None)] * 4,
        *[("failed", None)] * 3,
        *[("failed", 429), ("canceled", None)],
    ]
    assert "'no error' is not an outcome" in negated
    assert "'without_error' is not an outcome" in without
    assert odd.startswith("line 13: outcome: 'pending' is not an outcome; write")


@pytest.mark.parametrize(
    ("rows", "fixed", "doubtful"),
    [
        ("100,40,\n100,0,\n100,40,100\n100,40,140", {}, [True, False, False, False]),
        ("100,40,", {"input_includes_cache": "false"}, [False]),
        ("100,40,\n3,900,", {}, [False, False]),
    ],
)
def test_an_input_that_may_include_the_cache_is_in_doubt(read, rows, fixed, doubtful):
    header = "input_tokens,cache_read_tokens,total_tokens\n"

    events = read(header + rows, fixed=fixed | {"event_time": "2026-03-14"})

    assert [e.price_context == {"doubt": "unknown_cache"} for e in events] == doubtful
    assert bool(read.notes) == any(doubtful)


def test_a_bad_cell_fails_its_row_in_any_column_that_is_read(read):
    header = "timestamp,request_count,response_id,units.images\n"
    rows = "2026-03-14,many,r,1\n2026-03-14,2,1.2E+15,1\n2026-03-14,2,r,some\n2026-03-14,2,r,1\n"

    *problems, event = read(header + rows)

    assert problems == [
        "line 2: request_count: 'many' is not a number",
        "line 3: response_id: '1.2E+15' is an id that a spreadsheet has rounded; "
        "export it again, as text",
        "line 4: units.images: 'some' is not a number",
    ]
    assert (event.request_count, event.response_id, event.units) == (2, "r", {"images": 1})


def test_a_list_is_not_a_count(read):
    found = read('{"event_time":"2026-03-14","input_tokens":[7]}')

    assert found == ["line 1: input_tokens: '[...]' is not a number"]


def test_columns_can_be_mapped_even_inside_json(read):
    mapped = {"event_time": "at", "input_tokens": "usage.prompt_tokens"}

    (event,) = read(
        '{"at":"2026-03-14","usage":{"prompt_tokens":9},"model":"x"}', mapped, {"model": "m"}
    )

    assert (event.input_tokens, event.model, event.org_id) == (9, "m", "default")


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "is empty"),
        (PLAIN.encode("utf-16"), {}, "is not UTF-8"),
        (b"PK\x03\x04", {}, "save it as CSV"),
        (b"PAR1 torn", {}, "cannot be read as Parquet"),
        ('[{"event_time": 1}]', {}, "one object on each line"),
        ("when,input_tokens\n1,2", {}, "--map event_time=COLUMN, from 'when'"),
        ("event_time,Tokens In\n1,2", {}, "no column has usage"),
        ("event_time,model,Model,input_tokens\n", {}, "could both be it"),
        (PLAIN, {"mapped": {"output_tokens": "out"}}, "there is no column 'out'"),
        (PLAIN, {"mapped": {"input_token": "x"}}, "did you mean input_tokens"),
        (PLAIN, {"fixed": {"output_tokens": "many"}}, "--set output_tokens"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(read, content, options, cause):
    with pytest.raises(BadInput, match=cause):
        read(content, **options)


def test_numbers():
    spelled = {"1,234.5": "1234.5", "1.234,5": "1234.5", "1 234,5": "1234.5", "0,125": "0.125"}
    spelled |= {"1.234": "1.234", "1E-05": "0.00001", "1.234.567": "1234567"}

    assert {text: read_number(text, None, ".") for text in spelled} == {
        text: Decimal(value) for text, value in spelled.items()
    }
    assert (read_number("1,234", ",", None), read_number("1,234", ".", None)) == (
        Decimal("1.234"),
        1234,
    )
    assert (read_count("1,000", None, "."), read_count("1.000", ",", None)) == (1_000, 1_000)


@pytest.mark.parametrize(
    ("reader", "text", "usual_mark"),
    [
        (read_number, "1,234", "."),
        (read_number, "1.234", None),
        (read_number, "1,2,3", "."),
        (read_number, "$5", "."),
        (read_count, "1.000", None),
        (read_count, "1.5", "."),
        (read_count, "1.234", "."),
    ],
)
def test_a_number_in_doubt_is_not_guessed(reader, text, usual_mark):
    with pytest.raises(BadInput):
        reader(text, None, usual_mark)


def test_the_order_of_a_date_can_be_given():
    assert [read_time("01/02/26", order).month for order in ("dmy", "mdy")] == [2, 1]
    assert read_time("04.03.2026", None).month == 3
    for text in (
        "46095.4",
        "1.77348E+12",
        "30.02.2026",
        "2026-03-01 10.30",
        "2026-03-14 10:00 EST",
    ):
        with pytest.raises(BadInput):
            read_time(text, None)


def test_a_key_in_an_error_is_hidden_before_any_destination_sees_it(read):
    (event,) = read("timestamp,error_message\n2026-03-14,bad key sk-abcdefghijklmnop")
    stored = []
    destination = SimpleNamespace(store=lambda events: stored.extend(events) or 0)

    import_records(destination, [Record("line 2", event)], ALL_TIME, print, "imp-000000000000")

    assert [each.error_message for each in stored] == ["bad key [redacted]"]

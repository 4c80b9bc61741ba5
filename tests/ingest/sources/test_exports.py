"""Providers' exports, and tables as spreadsheets leave them. Rates are the catalogue's."""

import pytest

from tests.support.harness import call, pick

ANTHROPIC = (
    "usage_date_utc,model_version,api_key,workspace,usage_type,context_window,usage_input_tokens_no_cache,"
    "usage_input_tokens_cache_write_5m,usage_input_tokens_cache_write_1h,usage_input_tokens_cache_read,usage_output_tokens,web_search_count\n"
)
OPUS = "2026-05-01 02:00,claude-opus-4-6,ci,Default,standard,≤ 200k,100,200000,0,500000,{},0\n"
OPENAI = (
    "start_time,end_time,project_id,num_model_requests,model,batch,input_tokens,output_tokens,input_cached_tokens\n"
    "1777593600,1777680000,p,50.0,gpt-4.1,False,100000.0,1000.0,80000.0\n1777680000,1777766400,,,,,,,\n"
)
CURSOR = (
    "Date,Kind,Model,Max Mode,Input (w/ Cache Write),Input (w/o Cache Write),Cache Read,Output "
    "Tokens,Total Tokens,Cost\n"
    "2026-05-01T10:00:00.000Z,Included,m,No,1000,100,8800,100,10000,Included\n"
    "2026-05-01T11:00:00.000Z,On-Demand,m,No,0,100,9800,100,10000,0.25\n"
)


@pytest.fixture
def engine():
    return "sqlite"


@pytest.fixture
def load(cli, tmp_path):
    def load(content, *options):
        (tmp_path / "export.csv").write_text(content, encoding="utf-8")
        return cli("import", tmp_path / "export.csv", *options)

    return load


def test_anthropics_sums_are_in_utc_at_their_band_and_grow_by_revision(open_with, load):
    books = open_with(timezone="America/New_York")

    load(ANTHROPIC + OPUS.format(4_000))
    assert pick(books.totals("2026-04-30"), "requests amount_micros approximate") == (
        1,
        1_600_500,
        0,
    )
    load(ANTHROPIC.replace("\n", ",speed\n") + OPUS.format(5_000).replace("\n", ",standard\n"))

    assert pick(books.totals(source="export"), "requests output_tokens amount_micros") == (
        1,
        5_000,
        1_625_500,
    )


def test_openais_rows_count_their_requests(books, load):
    assert load(OPENAI).code == 0

    assert pick(books.totals(), "requests measured amount_micros") == (50, 50, 88_000)


def test_openrouters_rows_are_witnesses_of_single_calls(books, load):
    books.send(
        call(
            "p", "2026-05-01T10:00:00Z", source="proxy", response_id="gen-1", billable_amount="0.5"
        )
    )

    load(
        "generation_id,created_at,cost_total,byok_usage_inference,tokens_prompt,tokens_completion,tokens_cached,model_permaslug,cancelled\n"
        "gen-1,2026-05-01 10:00:01,0.5,0,10,1,0,a/b,false\ngen-2,2026-05-01 "
        "10:05:00,0.01,0.2,10,1,4,a/b,true\n"
    )

    assert pick(books.totals(), "requests canceled cache_read_tokens amount_micros") == (
        2,
        1,
        4,
        710_000,
    )


def test_cursors_export_is_read_whole_or_refused(books, load):
    mapped = load(CURSOR, "--map", "event_time=Date")
    assert (mapped.code, "total_tokens" in mapped.err, books.totals()["requests"]) == (1, True, 0)

    load(CURSOR)

    assert pick(books.totals(plan="subscription"), "total_tokens amount_micros") == (
        10_000,
        2_500 + 200 + 1_760 + 1_000,
    )
    assert books.amount(plan="api") == 250_000


def test_sums_are_not_booked_beside_another_sources_calls(books, load):
    books.send(
        call("p", "2026-05-01T20:00:00Z", provider_code="claude", source="proxy", output_tokens=1)
    )

    refused = load(ANTHROPIC + OPUS.format(4_000))
    assert (refused.code, "reconcile" in refused.err, books.amount()) == (1, True, 10)
    assert (load(OPENAI).code, load(ANTHROPIC + OPUS.format(4_000), "--anyway").code) == (0, 0)


def test_the_same_days_by_the_hour_do_not_add_to_those_by_the_day(books, load):
    load(ANTHROPIC + OPUS.format(4_000).replace(" 02:00", ""))

    assert "grouped in another way" in load(ANTHROPIC + OPUS.format(4_000)).err
    load(ANTHROPIC + OPUS.format(4_000), "--replace")
    assert books.amount() == 1_600_500


def test_a_table_of_sums_has_the_lowest_band_and_says_so(books, load):
    ran = load(
        "event_time,model,calls,input_tokens,output_tokens\n2025-11-01,claude-sonnet-4-5,5000,10000000,1000000\n",
        "--map",
        "request_count=calls",
    )

    assert pick(books.totals(), "requests approximate amount_micros") == (5_000, 5_000, 45_000_000)
    assert "Approximate" in ran.out


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("event_time,output_tokens\n2026-03-01,250.000\n", "--decimal-mark"),
        ("event_time\toutput_tokens\n2026-03-01\t250.000\n", "--decimal-mark"),
        ("event_id,event_time,output_tokens\n1.23457E+18,2026-03-01,1\n", "rounded"),
        ("event_time,output_tokens\n2026-03-01,1\nTotal,3\n", "add up to 1"),
        ("usage_date_utc,model,cost_usd\n2026-03-01,m,1\n", "bills load"),
    ],
)
def test_what_would_be_misread_is_refused(books, load, content, cause):
    ran = load(content)

    assert (ran.code, cause in ran.err, books.totals()["requests"]) == (1, True, 0)


def test_symbols_odd_spaces_and_a_row_of_totals(books, load):
    ran = load(
        "event_time,account,billable_amount,currency,tag.customer\n2026-03-01,Ana\u00a0B,$50.00,,acme\n"
        "2026-03-02,Ana B,50,$,\n2026-03-03,Ana B,5,EUR,\nTotal,,$105.00,,\n"
    )

    assert (ran.code, "skipped" in ran.err, "EUR" in ran.out) == (0, True, True)
    assert (books.balances(), books.amount(**{"tag.customer": "acme"})) == (
        {"Ana B": -(10**8)},
        50 * 10**6,
    )


def test_a_column_that_is_read_now_changes_no_id(books, load):
    load("event_time,model,output_tokens\n2026-03-01,m,1\n")

    ran = load("event_time,model,output_tokens,session_id,units.x\n2026-03-01,m,1,s,\n")

    assert ("1 already there" in ran.out, books.amount()) == (True, 10)


def test_openrouters_days_and_its_calls_without_ids(books, load):
    days = (
        "Date,Slug,Usage,BYOK Usage,Requests,Prompt Tokens,Completion Tokens,Reasoning Tokens\n"
        '"2026-05-12 00:00:00","a/b","4.5","0.5","{}","700","30","10"\n2026-05-13,a/b,0,0,0,0,0,0\n'
    )
    calls = "created_at,cost_total,tokens_prompt,model_permaslug\n2026-05-{} 10:00:00,0.25,9,a/b\n"

    runs = [
        load(each) for each in (days.format(40), days.format(41), *map(calls.format, (20, 21, 21)))
    ]

    assert [ran.code for ran in runs] == [0] * 5
    assert pick(books.totals(), "requests total_tokens amount_micros") == (43, 748, 5_500_000)


def test_an_empty_cost_beside_a_further_cost_of_zero_is_not_free(books, load):
    load("Date,Slug,Usage,BYOK Usage,Requests,Prompt Tokens\n2026-05-13,a/b,,0,2,700\n")

    assert books.totals()["unpriced"] == 2


def test_a_row_that_names_a_kind_of_token_is_not_the_header(books, load):
    ran = load("utc_date,api_key,type,amount\n2026-06-01,sk-a,output_tokens,20572\n")

    assert ("'utc_date'" in ran.err, "sk-a" in ran.err) == (True, False)

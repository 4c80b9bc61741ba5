"""Bills beside the books."""

import json
from contextlib import closing

import pytest

from tests.support.harness import call, pick
from tests.support.upstream import Upstream, plain

ANTHROPIC = "usage_date_utc,model,workspace,token_type,cost_usd,cost_type\n"
FIGURES = "billed_micros booked_micros difference_micros"


def spent(day, model, dollars, provider="anthropic", **fields):
    at = f"2026-03-{day:02}T23:30:00Z"
    return call(
        f"{day}{model}{provider}{fields}",
        at,
        model=model,
        provider_code=provider,
        billable_amount=dollars,
        **fields,
    )


@pytest.fixture
def load(cli, tmp_path):
    def load(content, *options):
        (tmp_path / "bill.csv").write_text(content, encoding="utf-8")
        return cli("bills", "load", tmp_path / "bill.csv", *options)

    return load


def reconciled(books, provider="anthropic"):
    return books.get("/v1/reconciliation", month="2026-03", provider=provider)


def test_each_difference_has_its_likely_cause(open_with, load):
    books = open_with(timezone="Asia/Tokyo")
    books.send(
        spent(1, "claude-3-5-haiku-20241022", "10.004"),
        spent(1, "claude-opus-4-6", "5", "claude"),
        spent(1, "claude-opus-4-6", "99", subscription=True),
        spent(1, "gpt-4o", "99", "openai"),
        spent(2, "claude-opus-9", None, output_tokens=5),
        spent(2, "claude-sonnet-4-5", "3"),
        spent(9, "claude-opus-4-6", "7"),
    )

    load(
        ANTHROPIC
        + "2026-03-01,Claude Haiku 3.5,w,input,5.00,token\n" * 2
        + "2026-03-01,Claude Opus 4.6,w,input,8.00,token\n"
        "2026-03-02,Claude Opus 9,w,input,1.00,token\n"
        "2026-03-02,--,w,--,1.00,code_execution\n"
    )

    answer = reconciled(books)
    assert [pick(row, "day model difference_micros cause") for row in answer["rows"]] == [
        ("2026-03-01", "claude-3-5-haiku-20241022", -4_000, "rounding"),
        ("2026-03-01", "claude-opus-4-6", 3_000_000, "not_metered"),
        ("2026-03-02", "claude-opus-9", 1_000_000, "unpriced"),
        ("2026-03-02", "claude-sonnet-4-5", -3_000_000, "not_billed"),
        ("2026-03-02", "code_execution", 1_000_000, "fee"),
    ]
    assert pick(answer, FIGURES) == (20_000_000, 18_004_000, 1_996_000)
    assert pick(answer, "explained_per_mille booked_on_other_days_micros") == (600, 7_000_000)


def test_a_steady_ratio_suggests_a_discount(books, load, cli):
    books.send(*(spent(day, "gpt-5-mini-2025-08-07", str(10 * day), "openai") for day in (1, 2, 3)))
    rows = [
        f'{1772323200 + 86_400 * n},{8.5 * (n + 1):.28f},usd,"gpt-5-mini-2025-08-07, input"'
        for n in range(3)
    ]

    load(
        "\n".join(
            ["start_time,amount_value,amount_currency,line_item", *rows, "1772582400,0E-6176,usd,"]
        )
    )

    assert {row["cause"] for row in reconciled(books, "openai")["rows"]} == {"discount"}
    assert (
        "--provider openai --multiplier 0.85"
        in cli("reconcile", "--month", "2026-03", "--provider", "openai").out
    )


def test_a_later_copy_of_a_day_replaces_it_under_the_same_name(books, load):
    first = load("day,model,amount\n2026-03-01,m,1\n2026-03-02,m,2\n", "--provider", "acme")
    later = load("Day;Model;Amount\n02.03.2026;n;$4,50\n", "--provider", "acme")
    other = load("day,model,amount\n2026-03-02,m,10\n", "--provider", "acme", "--name", "second")
    bad = load("day,model,amount\n2026-03-01,m,100\n2026-03-02,m,much\n", "--provider", "acme")

    assert "It replaces 2.000000" in later.out
    assert "replaces" not in first.out + other.out
    assert (bad.code, "line 3" in bad.err) == (1, True)
    assert (reconciled(books, "acme")["billed_micros"], books.amount()) == (15_500_000, 0)
    books.request("DELETE", "/v1/bills/acme", name="second")
    assert [pick(b, "days billed_micros") for b in books.all("/v1/bills")] == [(2, 5_500_000)]


def test_a_clouds_focus_file_and_our_own(books, load, cli):
    books.send(spent(1, "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "2", "bedrock"))
    ours = cli("export", "focus", "--start", "2026-03-01", "--end", "2026-04-01").out
    clouds = (
        "ChargePeriodStart,BilledCost,BillingCurrency,ProviderName,ServiceCategory,ServiceName\n"
        "2026-03-01T05:00:00Z,2,USD,AWS,AI and Machine Learning,Claude Sonnet 4.5 (Amazon "
        "Bedrock Edition)\n"
        "2026-03-01T05:00:00Z,70,USD,AWS,Compute,EC2\n"
    )

    for bill in (ours, clouds):
        assert load(bill).code == 0
        assert [
            pick(row, "billed_micros cause") for row in reconciled(books, "bedrock")["rows"]
        ] == [(2_000_000, "match")]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_the_cost_apis_are_paged_and_their_key_is_kept_nowhere(
    books, cli, monkeypatch, tmp_path, provider
):
    def day(number):
        if provider == "openai":
            results = [
                {"amount": {"value": 1.25, "currency": "usd"}, "line_item": "m, input"},
                {"amount": None},
            ]
            return {"start_time": 1772323200 + 86_400 * number, "results": results}
        return {
            "starting_at": f"2026-03-0{number + 1}T00:00:00Z",
            "results": [{"amount": "125.0", "model": "m"}],
        }

    monkeypatch.setenv(f"{provider.upper()}_ADMIN_KEY", "A-SECRET")
    with closing(Upstream()) as api:
        api.replies += [
            plain({"data": [day(0)], "has_more": True, "next_page": "2"}),
            plain({"data": [day(1)]}),
            plain({"error": "A-SECRET"}, 401),
        ]
        runs = [
            cli(
                "bills",
                "fetch",
                "--provider",
                provider,
                "--month",
                "2026-03",
                "--base-url",
                api.url,
            )
            for _ in range(2)
        ]

    assert ([ran.code for ran in runs], "page=2" in api.seen[1].path) == ([0, 1], True)
    assert reconciled(books, provider)["billed_micros"] == 2_500_000
    assert "SECRET" not in json.dumps(runs)
    assert not [f for f in tmp_path.rglob("*") if f.is_file() and b"A-SECRET" in f.read_bytes()]


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_clouds_descriptions_name_regions_and_prices_beside_the_model(books, load):
    models = ("claude-sonnet-4-6", "claude-sonnet-4", "claude-3-5-haiku-20241022-v1:0")
    books.send(*(spent(1, f"global.anthropic.{model}", "45", "bedrock") for model in models))
    rows = (
        "Other,Claude Sonnet 4.6 (Amazon Bedrock Edition),AWS Marketplace software usage|us-east-1|"
        "Million Input Tokens Global",
        ",Amazon Bedrock,$0.003 per 1K input tokens for Claude Sonnet 4 in us-west-2",
        "AI and Machine Learning,Amazon Bedrock,USE1-Claude3.5Haiku-input-tokens",
        "Compute,EC2,",
    )

    ran = load(
        "ChargePeriodStart,BilledCost,ProviderName,ServiceCategory,ServiceName,ChargeDescription\n"
        + "".join(f"2026-03-01T05:00:00Z,45,AWS,{row}\n" for row in rows)
    )

    assert [row["cause"] for row in reconciled(books, "bedrock")["rows"]] == ["match"] * 3
    assert "Left out 1 row for services that are not AI: EC2." in ran.out


@pytest.mark.parametrize("engine", ["sqlite"])
def test_anthropics_priority_tier_may_be_billed_apart(books, load):
    for day in (1, 13):
        books.send(spent(day, "m", "5"), spent(day, "m", "7", service_tier="priority"))

    load(ANTHROPIC + "3/1/2026,m,w,input,5.00,token\n3/13/2026,m,w,input,12.00,token\n")

    answer = reconciled(books)
    assert [pick(row, "booked_micros cause") for row in answer["rows"]] == [
        (5_000_000, "match"),
        (7_000_000, "billed_apart"),
        (12_000_000, "match"),
    ]
    assert answer["explained_per_mille"] == 1_000


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_gap_beside_the_priority_tier_keeps_its_own_cause(books, load):
    books.send(spent(13, "m", "5"), spent(13, "m", "7", service_tier="priority"))

    load(ANTHROPIC + "2026-03-13,m,w,input,9.00,token\n")

    assert [pick(row, "difference_micros cause") for row in reconciled(books)["rows"]] == [
        (4_000_000, "not_metered"),
        (-7_000_000, "billed_apart"),
    ]


def test_a_misspelt_provider_is_refused_unless_it_is_new(books, cli, tmp_path):
    books.send(call("a", provider_code="openai"))
    (tmp_path / "bill.csv").write_text("day,model,amount\n2026-03-01,m,1\n")

    def load(*provider):
        return cli("bills", "load", tmp_path / "bill.csv", "--provider", *provider)

    assert "did you mean 'openai'" in load("opnai").err
    assert [load("OpenAI").code, load("groq").code, load("opnai", "--new").code] == [0, 0, 0]

"""A newer catalogue, from a file or an address."""

import json
from contextlib import closing

import pytest

from meterbook.ops.pipeline.refreshing import Refreshing
from tests.support.harness import call, pick
from tests.support.upstream import Upstream, plain


def catalogue(*models, units=None):
    listed = [{"id": name, "match": {"equals": name}, "prices": prices} for name, prices in models]
    provider = {"id": "anthropic", "name": "Anthropic", "api_pattern": "x", "models": listed}
    return {"providers": [provider], "units": units or {}}


NEW = ("claude-opus-5-6", {"input_mtok": 4, "output_mtok": 20})
CALL = {"provider_code": "anthropic", "model": NEW[0], "input_tokens": 1_000}


@pytest.fixture
def update(cli, tmp_path):
    def update(content):
        (tmp_path / "c.json").write_text(
            content if isinstance(content, str) else json.dumps(content), errors="surrogateescape"
        )
        return cli("prices", "update", "--from", tmp_path / "c.json")

    return update


def test_one_command_brings_a_price_and_a_unit_that_no_code_knows(books, update):
    books.send(call("early", **CALL), call("old", **CALL | {"model": "claude-haiku-4-5"}))
    unit = {"per": 1_000, "price_key": "holograms_kcount", "dimensions": {"family": "holograms"}}

    ran = update(catalogue((NEW[0], NEW[1] | {"holograms_kcount": 7}), units={"holograms": unit}))
    books.send(
        call("late", **CALL, units={"holograms": 2}),
        call("old too", **CALL | {"model": "claude-haiku-4-5"}),
    )

    assert (ran.code, "anthropic/claude-opus-5-6" in ran.out) == (0, True)
    assert pick(books.totals(), "amount_micros unpriced approximate") == (2_000 + 18_000, 1, 0)
    books.post("/v1/ledger/settle", commit=True)
    assert pick(books.totals(), "amount_micros unpriced") == (24_000, 0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<html>", "not JSON"),
        ("[]", "list of providers"),
        (json.dumps(catalogue(NEW)).replace("opus", "op\udce9s"), "is not UTF-8"),
        (catalogue((NEW[0], {"input_mtok": -1})), "input_mtok"),
        (catalogue((NEW[0], {"input_gold": 1})), "input_gold"),
        (catalogue(("claude-haiku-4-5", {"input_mtok": 0})), "older"),
    ],
)
@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_bad_or_older_file_changes_nothing(books, update, content, cause):
    update(catalogue(NEW))

    ran = update(content)
    books.send(call("a", **CALL))

    assert (ran.code != 0, cause in ran.err, books.amount()) == (True, True, 4_000)


def test_the_route_fetches_it_and_only_for_the_operator(open_with):
    with closing(Upstream()) as host:
        books = open_with(catalogue_url=host.url)
        host.replies += [plain({}, 500), plain(catalogue(NEW)), plain(catalogue(NEW))]

        assert books.as_("admin").refusal("POST", "/v1/prices/update")[0] == 403
        assert books.refusal("POST", "/v1/prices/update")[0] == 409
        assert [books.post("/v1/prices/update")["changed"] for _ in range(2)] == [True, False]


def test_a_providers_multiplier_joins_the_markup_and_outlives_a_put_without_it(books):
    terms = {"multiplier": "2", "providers": {"anthropic": {"multiplier": "0.85"}}}
    books.request("PUT", "/v1/prices/catalogue", terms)
    books.request("PUT", "/v1/prices/catalogue", {"multiplier": "1.1"})

    books.send(
        call("discounted", **CALL | {"model": "claude-haiku-4-5"}),
        call("other", provider_code="openai", model="gpt-4.1", input_tokens=1_000),
        call("own price", **CALL | {"model": "m"}),
    )

    assert sorted(each["amount_micros"] for each in books.requests()) == [935, 2_000, 2_200]


def test_repricing_clears_the_doubt(books):
    books.send(
        call("a", input_tokens=100, units={"images": 2}), call("b", units="two", output_tokens=1)
    )
    assert [each["approximate_reason"] for each in books.requests(only="approximate")] == [
        "malformed_units",
        "unit_without_rate: images",
    ]

    books.price(units={"images": "0.04"})
    books.post("/v1/ledger/reprice", start="2026-03-01", end="2026-04-01", commit=True)

    assert pick(books.totals(), "amount_micros approximate") == (80_210, 1)


def test_the_daily_refresh_fetches_once_a_day_across_restarts(books):
    with closing(Upstream()) as host:
        host.replies += [plain(catalogue(NEW))] * 3
        for hours in (0, 23, 2):
            books.now_ms += hours * 3_600_000
            Refreshing(books.db, books.clock, host.url).step()

        assert len(host.seen) == 2


@pytest.mark.parametrize("engine", ["sqlite"])
def test_each_file_adds_to_those_before_it_and_takes_no_price_away(books, update):
    other = ("claude-opus-5-7", {"input_mtok": 0.5})
    corrected = catalogue((NEW[0], {"input_mtok": 3}), (other[0], {}), ("claude-haiku-4-5", {}))

    runs = [
        update(each) for each in (catalogue(NEW), catalogue(other), corrected, catalogue(other))
    ]
    models = (NEW[0], other[0], "claude-haiku-4-5")
    books.send(*(call(model, **CALL | {"model": model}) for model in models))

    assert [(ran.code, "already" in ran.out) for ran in runs] == [*[(0, False)] * 3, (0, True)]
    assert [books.amount(model=model) for model in models] == [3_000, 500, 1_000]


def test_hosts_routers_globs_and_cursors_names(books):
    def priced(provider, model, **more):
        tokens = {"input_tokens": 100_000, "output_tokens": 1_000}
        name = str(books.totals()["requests"])
        books.send(call(name, project=name, provider_code=provider, model=model, **tokens, **more))
        return pick(books.requests(project=name)[0], "amount_micros approximate_reason")

    oss = "openai/gpt-oss-120b"
    assert priced("vllm", oss) == priced(None, oss) == (4_080, "unknown_provider: openai")
    assert (priced("groq", oss), priced("gateway", "gpt-4o")) == ((15_600, ""), (260_000, ""))
    assert priced("azure", "gpt-5-nano", requested_model="model-router") == (19_400, "")
    assert priced("openai", "gpt-5-nano", requested_model="model-router")[1].startswith("no_rates")
    assert priced("cursor", "claude-opus-4-8-thinking-high") == (525_000, "")
    assert priced("cursor", "claude-4.5-sonnet-thinking") == (315_000, "")

    books.price(model="*", provider="vllm", input="0", output="0")
    books.price(model="big-*", provider="vllm", input="1", output="0")
    same = {"model": "*", "provider": "relay", "effective_from": "2026-01-01", "same_as": "gpt-4o"}
    books.post("/v1/prices", prices=[same])
    assert [priced("vllm", m) for m in (oss, "big-1", "m")] == [
        (0, ""),
        (100_000, ""),
        (210_000, ""),
    ]
    assert (priced("groq", oss), priced("relay", "x")) == ((15_600, ""), (260_000, ""))

import json
from datetime import UTC
from zoneinfo import ZoneInfo

import msgspec
import pytest

from meterbook.core.events.usage import usage_of
from meterbook.ingest.sources.cpa.record import Converter
from tests.ingest.sources.cpa import record
from tests.support.harness import pick, sample_data

WEBSOCKET = {"endpoint": "GET /v1/responses"}
FAILED = {"failed": True, "tokens": (0, 0), "fail": {"status_code": 429, "body": ""}}


def converted(*records):
    converter = Converter("default", UTC)
    return [converter.convert(json.dumps(each).encode()) for each in records]


def requests_of(*records):
    """A letter for each record; those of one request have the same."""
    ids = [event.request_id for event in converted(*records)]
    return "".join("ABCDEFG"[list(dict.fromkeys(ids)).index(each)] for each in ids)


def test_the_sample_records_give_the_documented_splits(books, cli):
    path = sample_data("cpa-records.jsonl")
    usages = [usage_of(e) for e in converted(*map(json.loads, path.read_text().splitlines()))]
    runs = [cli("import", path, "--format", "cpa").out for _ in range(2)]

    assert [(*usage[:5], usage.quality) for usage in usages] == [
        (12, 40_000, 2_000, 900, 300, "measured"),
        (2_000, 18_000, 0, 1_500, 1_000, "measured"),
        (2_000, 3_000, 0, 1_100, 700, "measured"),
        (0, 0, 0, 0, 0, "unmeasured"),
        (0, 0, 0, 0, 0, "unmeasured"),
        (3_000, 0, 0, 250, 50, "measured"),
        (1_000, 8_000, 0, 600, 200, "measured"),
        (0, 0, 0, 0, 0, "inconsistent"),
    ]
    assert ["8 added" in runs[0], "8 already there" in runs[1]] == [True, True]
    assert pick(books.totals(), "requests executions success canceled unpriced") == (7, 8, 6, 1, 0)
    # 12 x 3 + 40,000 x 0.3 + 2,000 x 3.75 + 900 x 15, at the catalogue's rates.
    assert books.amount(provider="claude", plan="subscription") == 33_036
    # Codex's reply says `default` whatever it serves.
    assert books.totals(tier="priority", provider="codex")["requests"] == 1
    stored = str(books.stored_json())
    assert not any(word in stored for word in ("sk-demo", "demo-upstream", "example.com", "192.0"))


@pytest.mark.parametrize(
    ("origin", "more", "expected"),
    [
        ({"provider": "claude"}, {"cache_read_tokens": 60}, (100, 60, 0, 10, 4, "measured")),
        ({"provider": "claude"}, {"cache_creation_tokens": 60}, (100, 0, 60, 10, 4, "measured")),
        ({"provider": "claude"}, {}, (100, 60, 0, 10, 4, "partial")),
        ({"provider": "kimi"}, {"cache_read_tokens": 0}, (40, 60, 0, 10, 4, "measured")),
        ({"provider": "xai"}, {"cache_read_tokens_present": True}, (100, 0, 0, 10, 4, "measured")),
        ({"provider": "antigravity", "model": "claude-x"}, {}, (40, 60, 0, 14, 4, "measured")),
        (
            {"provider": "gemini", "executor_type": "OpenAICompatExecutor"},
            {},
            (40, 60, 0, 10, 4, "measured"),
        ),
        ({"provider": "homemade"}, {}, (0, 0, 0, 0, 0, "inconsistent")),
    ],
)
def test_old_records_count_as_their_provider_does(origin, more, expected):
    tokens = {"input_tokens": 100, "output_tokens": 10, "reasoning_tokens": 4, "cached_tokens": 60}
    usage = usage_of(*converted(record(tokens=tokens | more, **origin)))

    assert (*usage[:5], usage.quality) == expected


@pytest.mark.parametrize("engine", ["sqlite"])
def test_cache_writes_of_no_stated_lifetime_are_approximate_if_it_decides_the_rate(books):
    books.price(model="flat", cache_write_1h=None)
    wrote = {"input_tokens": 1, "cache_creation_tokens": 100}
    cases = {
        "unstated": ("m", wrote),
        "short": ("m", wrote | {"cache_creation_5m_tokens": 100}),
        "long": ("m", wrote | {"cache_creation_1h_tokens": 100}),
        "one rate": ("flat", wrote),
        "reads or writes": ("m", {"input_tokens": 1, "cached_tokens": 100}),
    }
    for name, (model, tokens) in cases.items():
        (event,) = converted(
            record(name) | {"provider": "claude", "model": model, "tokens": tokens}
        )
        books.send(msgspec.to_builtins(event) | {"project": name})

    totals = [pick(books.totals(project=name), "amount_micros approximate") for name in cases]
    assert totals == [(252, 1), (252, 0), (402, 0), (252, 0), (22, 1)]


def test_a_request_id_means_one_request():
    retry, by_chance = record(at="10:00:02"), record(at="10:30:00")
    assert requests_of(record(**FAILED), retry, by_chance) == "AAB"
    assert (
        requests_of(
            record(at="10:00:00", **WEBSOCKET),
            record(at="10:00:01", **WEBSOCKET, **FAILED),
            record(at="10:00:03", **WEBSOCKET),
            record(at="10:00:03", model="gpt-image", **WEBSOCKET),
            record(at="10:00:05", **WEBSOCKET),
            record(at="10:00:02", **WEBSOCKET, **FAILED),
        )
        == "ABBBCB"
    )


def test_an_id_outlives_a_change_of_zone_and_an_image_has_its_own():
    old = json.dumps(record(timestamp="2026-03-01 10:00:00")).encode()
    here, there = (Converter("default", z).convert(old) for z in (UTC, ZoneInfo("Asia/Tokyo")))
    text, image = converted(record(execution_id="x"), record(execution_id="x", model="gpt-image"))

    assert (here.event_id, here.event_time - 9 * 3_600_000) == (there.event_id, there.event_time)
    assert text.event_id != image.event_id


def test_cancellations_quota_headers_and_warm_ups():
    headers = {
        "X-Codex-Primary-Used-Percent": ["40"],
        "Set-Cookie": ["secret"],
        "Retry-After": None,
    }
    gone, limited, warm_up = converted(
        record(failed=True, fail={"status_code": 200, "body": "context canceled"}),
        record(**FAILED | {"fail": {"body": '{"type":"error","error":{"type":"quota","m":"hi"}}'}})
        | {"response_headers": headers},
        record(tokens=(0, 0), executor_type="CodexWebsocketsExecutor"),
    )

    assert (gone.request_status, limited.error_code, warm_up.generate) == (
        "canceled",
        "quota",
        False,
    )
    assert limited.quota_headers == {"x-codex-primary-used-percent": "40"}


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_file_as_it_is_saved_and_a_bad_line(books, cli, tmp_path):
    lines = [json.dumps(record(name)) for name in "ab"]
    (tmp_path / "a").write_text(f'\ufeff{lines[0]}\r\r{{"refresh":true}}\r\n{{}}\n{lines[1]}')
    (tmp_path / "b").write_text("\n".join(lines), encoding="utf-16")

    ran = cli("import", "a", "--format", "cpa", "--set", "project=p")

    assert (ran.code, ran.err.split(": ")[0], books.amount(project="p")) == (1, "line 4", 600)
    assert "is not UTF-8" in cli("import", "b", "--format", "cpa").err
    assert "add --format cpa" in cli("import", "a").err


def test_an_upstream_is_named_after_its_sign_in_and_never_after_a_key(books, cli, tmp_path):
    books.post("/v1/directory", entries=[{"kind": "upstream", "id": "u3", "name": "Ours"}])
    sources = {"u1": "sk-upstream-secret", "u2": "a@b.example", "u3": "c@b.example"}
    records = [record(n, auth_index=n, auth_type="oauth", source=s) for n, s in sources.items()]
    (tmp_path / "saved").write_text("\n".join(map(json.dumps, records)))

    cli("import", tmp_path / "saved", "--format", "cpa")

    names = {entry["id"]: entry["name"] for entry in books.all("/v1/directory")}
    assert names == {"u2": "a@b.example", "u3": "Ours"}

import msgspec

from meterbook.books.quotas.state import state_from_headers
from tests.support.harness import call, ms, pick


def test_each_providers_headers():
    headers = {
        "x-ratelimit-limit-tokens": "1000",
        "X-RateLimit-Remaining-Tokens": "0",
        "x-ratelimit-reset-tokens": "6m0.5s",
        "anthropic-ratelimit-input-tokens-remaining": "7",
        "anthropic-ratelimit-input-tokens-reset": "2026-03-01T10:01:00Z",
        "anthropic-ratelimit-unified-5h-utilization": "0.07",
        "x-codex-primary-used-percent": "12.5",
        "x-codex-primary-window-minutes": "300",
        "x-codex-primary-reset-at": "1772362800",
        "x-codex-plan-type": "pro",
        "x-ratelimit-limit-junk": "-1",
        "x-ratelimit-reset-junk": "9" * 99,
        "x-codex-secondary-used-percent": "nan",
    }

    state = msgspec.to_builtins(state_from_headers(headers, ms("2026-03-01T10:00")))

    assert state["windows"] == [
        {"name": "input-tokens", "remaining": 7, "resets_at": "2026-03-01T10:01:00Z"},
        {
            "name": "primary",
            "used_percent": 12.5,
            "minutes": 300,
            "resets_at": "2026-03-01T11:00:00Z",
        },
        {
            "name": "tokens",
            "limit": 1_000,
            "remaining": 0,
            "resets_at": "2026-03-01T10:06:00.500000Z",
        },
        {"name": "unified-5h", "used_percent": 7, "minutes": 300},
    ]
    assert (state["plan"], state_from_headers({"retry-after": "5"}, 0)) == ("pro", None)


def test_the_latest_state_and_the_history_of_each_upstream(books):
    def seen(at, left):
        headers = {"x-ratelimit-remaining-requests": str(left)}
        return call(at, at=f"2026-08-01T{at}Z", credential_id="u", quota_headers=headers)

    books.send(seen("10:00:10", 9), seen("10:00:50", 7), seen("10:01:00", 6))
    books.send(seen("10:00:30", 8))
    told = {"upstream": "v", "observed_at": "2026-08-01T09:00:00Z", "plan": "max"}
    books.post(
        "/v1/quotas",
        snapshots=[told | {"observed_at": "2026-07-31T09:00:00Z", "plan": "pro"}, told],
    )

    books.post(
        "/v1/quotas",
        snapshots=[
            told
            | {
                "upstream": "u",
                "observed_at": "2026-08-01T10:00:00Z",
                "windows": [{"name": "w", "remaining": 10}],
            }
        ],
    )

    latest = books.all("/v1/quotas", limit=1)
    history = books.all("/v1/quotas/history", upstream="u", limit=1)

    assert [pick(s, "upstream observed_at plan") for s in latest] == [
        ("u", "2026-08-01T10:01:00Z", None),
        ("v", "2026-08-01T09:00:00Z", "max"),
    ]
    assert [snapshot["windows"][0]["remaining"] for snapshot in history] == [6, 9, 10]
    assert books.all("/v1/quotas", org_id="b") == []
    assert (
        books.refusal(
            "POST", "/v1/quotas", {"snapshots": [told | {"observed_at": "2099-01-01T00:00:00Z"}]}
        )[0]
        == 400
    )

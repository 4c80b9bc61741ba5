"""The kinds of alert, and each one as a sentence."""

from typing import Any, Literal

from meterbook.core.money import in_words

AlertType = Literal[
    "budget.threshold",
    "spend.spike",
    "model.unpriced",
    "sender.silent",
    "sender.gap",
    "events.dead_letters",
    "upstream.failing",
    "upstream.quota",
    "digest.weekly",
]
Data = dict[str, Any]

# Each has its sentence, and the data of a sample for a test.
_KINDS: dict[AlertType, tuple[str, Data]] = {
    "budget.threshold": (
        "The budget {budget_id}{for_whom} has reached {threshold}%: {spent_micros} of "
        "{limit_micros}.",
        {
            "budget_id": "sample",
            "value": None,
            "threshold": 80,
            "limit_micros": 50_000_000,
            "spent_micros": 40_000_000,
        },
    ),
    "spend.spike": (
        "The last hour cost {spent_micros}, and the busiest hour of the two weeks before cost "
        "{usual_micros}. Most of it was the key {key} on {model}.",
        {"spent_micros": 90_000_000, "usual_micros": 6_000_000, "key": "sample", "model": "sample"},
    ),
    "model.unpriced": (
        "The model {model} has no price, so its cost is in no total.",
        {"model": "sample"},
    ),
    "sender.silent": (
        "The sender {source_id} has sent nothing for a day.",
        {"source_id": "sample"},
    ),
    "sender.gap": (
        "{missing} events from {source_id} have not come.",
        {"source_id": "sample", "missing": 3},
    ),
    "events.dead_letters": ("{count} events are dead letters, and in no total.", {"count": 3}),
    "upstream.failing": (
        "The upstream {upstream} failed {failed} of {executions} calls in the last 15 minutes.",
        {"upstream": "sample", "failed": 30, "executions": 40},
    ),
    "upstream.quota": (
        "The upstream {upstream} has used {used_percent}% of its quota {window}.",
        {"upstream": "sample", "window": "7d", "used_percent": 92},
    ),
    "digest.weekly": (
        "The week from {week} cost {spent_micros} in {requests} requests, after "
        "{previous_micros} the week before. The costliest model was {model}, and "
        "{unpriced} requests are unpriced.",
        {
            "week": "2026-01-05",
            "spent_micros": 310_000_000,
            "requests": 9_000,
            "previous_micros": 280_000_000,
            "model": "sample",
            "unpriced": 0,
        },
    ),
}
_BALANCE = "The balance of {whom} is used up, under the budget {budget_id}."
_LOW = "The balance of {whom} is below {warn_below_micros}: {balance_micros} is left."
_ON_PLANS = " Apart from that, subscriptions covered {subscription_micros} at API prices."
_MORE_UNPRICED = (
    "More models have no price, so their cost is in no total. The most used of the {models} is "
    "{model}. No other is named today."
)
# Chat programs read these as mentions, links or markup, so users' text gets their wide forms.
_INERT = str.maketrans({mark: chr(ord(mark) + 0xFEE0) for mark in "<>&@[]*`~|\\"})


def sample_of(kind: AlertType) -> Data:
    return {**_KINDS[kind][1], "is_test": True}


def sentence_of(kind: AlertType, data: Data, currency: str) -> str:
    def shown(name: str, value: object) -> str:
        if isinstance(value, int):
            return in_words(value, currency) if name.endswith("_micros") else f"{value:,}"
        return (
            " ".join(str(value or "(none)").split()).translate(_INERT).replace("://", ":\u200b//")
        )

    values = {name: shown(name, value) for name, value in data.items()}
    pattern = _BALANCE if data.get("period") == "balance" else _KINDS[kind][0]
    pattern = _LOW if "warn_below_micros" in data else pattern
    pattern = _MORE_UNPRICED if "models" in data else pattern
    pattern += _ON_PLANS * ("subscription_micros" in data)
    named = [values[field] for field in ("name", "value") if data.get(field)]
    whom = "{} ({})".format(*named) if len(named) == 2 else "".join(named)
    return "This is a test. " * bool(data.get("is_test")) + pattern.format(
        **values, whom=whom or "the org", for_whom=whom and f" for {whom}"
    )

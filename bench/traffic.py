"""Traffic shaped like cpa-usage-keeper's `reference-3m`: 50 keys, 50 models, 500 upstreams."""

import random
from datetime import datetime
from functools import lru_cache
from itertools import accumulate, cycle, islice, pairwise
from zoneinfo import ZoneInfo

import msgspec

ZONE = "Asia/Shanghai"
HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
KEYS = MODELS = 50
# A key begins a new session so often, which makes about 300,000 of them in the 90 days.
_SESSION_MS = 9 * 60_000

_SHARE_OF_LAST_30_DAYS = 1_226_326 / 3_205_740
_HOURLY = (35, 28, 25, 25, 35, 60, 90, 120, 150, 170, 180, 170)
_HOURLY += (160, 150, 150, 160, 180, 200, 220, 200, 160, 120, 80, 50)
# The first key, how many there are, how many are in use at once, and the hours until those move.
_TIERS = ((0, 15, 15, 24), (15, 25, 9, 6), (40, 10, 1, 24))
_TIER_WEIGHTS = list(accumulate((150, 75, 10)))
_ENDPOINTS = ("/v1/responses", "/v1/chat/completions", "/v1/messages")


def _cents(number: int) -> tuple[int, int, int, int]:
    """A model's prices for a million tokens: input, cache read, cache write, output."""
    return 100 + number % 7 * 10, 10, 125, 400 + number % 11 * 10


PRICES = [
    {"model": f"bench-model-{number:03}", "effective_from": "2000-01-01"}
    | {
        name: f"{cents // 100}.{cents % 100:02}"
        for name, cents in zip(
            ("input", "cache_read", "cache_write", "output"), _cents(number), strict=True
        )
    }
    for number in range(1, MODELS + 1)
]


def amount_micros(event: dict) -> int:
    """Worked out here, so that a run can check the books."""
    read, write = event["cache_read_input_tokens"], event["cache_creation_input_tokens"]
    counts = (event["input_tokens"] - read - write, read, write, event["output_tokens"])
    cents = _cents(int(event["model"][-3:]))
    micros, rest = divmod(sum(a * b for a, b in zip(counts, cents, strict=True)), 100)
    return micros + (rest > 50 or (rest == 50 and micros % 2))


@lru_cache(maxsize=4_096)
def _scattered(*numbers: int) -> int:
    return random.Random(str(numbers)).getrandbits(32)


def _session(key: int, at_ms: int) -> str:
    return f"{_scattered(key, at_ms // _SESSION_MS):08x}-{at_ms // _SESSION_MS:08x}-{key:04x}"


def event(rng: random.Random, at_ms: int) -> dict:
    """A key mostly keeps to one upstream account and one model, with a long tail of others."""
    draw = rng.random
    ((first, count, active, hours),) = rng.choices(_TIERS, cum_weights=_TIER_WEIGHTS)
    key = first + (_scattered(at_ms // (hours * HOUR_MS), first) + int(draw() * active)) % count
    pool = key if draw() < 0.8 else (key + 1) % KEYS
    if rank := int(10 * draw() ** 10):
        rank = 1 + (_scattered(at_ms // (7 * DAY_MS), pool) + (rank - 1) % 2) % 9
    upstream, odds = pool + KEYS * rank, draw()
    offset = rank + (0 if odds < 0.85 else 1 + rank % 3 if odds < 0.99 else 3 + rank % 5)
    model = (7 * pool + offset % 15) % MODELS
    tier, is_switched = (model % 10 >= 2) + (model % 10 >= 8), draw() < 0.005
    prompt, output = 80 + int(draw() * 4_000), 20 + int(draw() * 1_200)
    latency_ms = 250 + int(draw() * 45_000)
    return {
        "event_id": f"{rng.getrandbits(128):032x}",
        "request_id": f"{rng.getrandbits(64):016x}",
        "response_id": f"resp_{rng.getrandbits(96):024x}",
        "session_id": _session(key, at_ms),
        "event_time": at_ms,
        "org_id": "default",
        "request_status": "error" if draw() < 0.01 else "success",
        "account_id": f"user-{key + 1:03}",
        "virtual_key_id": f"bench-key-{key + 1:03}",
        "credential_id": f"bench-auth-{upstream + 1:04}",
        "provider_code": "codex" if (upstream + 1) % 4 else "openai",
        "model": f"bench-model-{model + 1:03}",
        "requested_model": f"bench-alias-{model + 1:03}",
        "request_path": _ENDPOINTS[(model + is_switched) % 3],
        "service_tier": ("", "default", "priority")[2 - tier // 2 if is_switched else tier],
        "tags": {
            "customer": f"customer-{_scattered(key, at_ms // _SESSION_MS) % 200:03}",
            "feature": f"feature-{key % 8}",
        },
        "input_tokens": prompt,
        "output_tokens": output,
        "reasoning_tokens": int(draw() * (output + 1)),
        "cache_read_input_tokens": int(draw() * (prompt // 2)),
        "cache_creation_input_tokens": int(draw() * (prompt // 5)),
        "total_tokens": prompt + output,
        "latency_ms": latency_ms,
        "ttft_ms": 50 + int(draw() * min(latency_ms, 8_000)),
    }


def history(count: int, end_ms: int, seed: int = 0):
    """`count` events over the 90 days before `end_ms`, in the order of their times."""
    rng, recent = random.Random(20260806 + seed), round(count * _SHARE_OF_LAST_30_DAYS)
    for days_ago, days, events in ((90, 60, count - recent), (30, 30, recent)):
        starts = [end_ms - days_ago * DAY_MS + n * HOUR_MS for n in range(days * 24)]
        weights = list(accumulate((_weight(rng, start_ms) for start_ms in starts), initial=0))
        ends = [round(events * weight / weights[-1]) for weight in weights]
        for start_ms, (a, b) in zip(starts, pairwise(ends), strict=True):
            for n in range(b - a):
                yield event(rng, start_ms + int((n + 0.5) * HOUR_MS / (b - a)))


def _weight(rng: random.Random, start_ms: int) -> float:
    local = datetime.fromtimestamp(start_ms / 1_000, ZoneInfo(ZONE))
    weekend, burst = local.weekday() >= 5, rng.randrange(97) == 0
    return _HOURLY[local.hour] * (0.78 if weekend else 1) * (3.5 if burst else 1)


class Batch(msgspec.Struct):
    body: bytes
    events: int
    amount_micros: int


def batches(events, size: int):
    while some := list(islice(events, size)):
        yield Batch(msgspec.json.encode({"events": some}), len(some), sum(map(amount_micros, some)))


class Live:
    """Batches of calls made just now. Only ids and times are new, to spare the cores."""

    def __init__(self, now_ms: int) -> None:
        self._rng = random.Random()
        events = [event(self._rng, now_ms) for _ in range(20_000)]
        # Each ten calls are a session, so they come from one key.
        events.sort(key=lambda e: e["virtual_key_id"])
        tens = [events[first : first + 10] for first in range(0, len(events), 10)]
        events = [each for ten in self._rng.sample(tens, len(tens)) for each in ten]
        rests = [msgspec.json.encode(dict(islice(e.items(), 5, None)))[1:] for e in events]
        self._calls = cycle(zip(rests, map(amount_micros, events), strict=True))

    def batch(self, size: int, now_ms: int) -> Batch:
        calls, bits = list(islice(self._calls, size)), self._rng.getrandbits
        sessions = [b"%022x" % bits(88) for _ in range(0, size, 10)]
        events = b",".join(
            b'{"event_id":"%032x","request_id":"%016x","response_id":"resp_%024x",'
            b'"session_id":"%b","event_time":%d,%b'
            % (bits(128), bits(64), bits(96), sessions[n // 10], now_ms - n % 100, rest)
            for n, (rest, _) in enumerate(calls)
        )
        return Batch(b'{"events":[%b]}' % events, size, sum(micros for _, micros in calls))

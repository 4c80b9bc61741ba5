"""Seeded traffic of a busy team: 50 keys, 50 models and 500 upstream accounts."""

import json
import random
from itertools import accumulate

KEYS = 50
MODELS = 50
EVENTS_PER_DAY = 40_000
PRICES = [
    {
        "model": f"bench-model-{n:03}",
        "effective_from": "2000-01-01",
        "input": f"1.{n % 7}",
        "output": f"{4 + n % 11 // 10}.{n % 11 % 10}",
        "cache_read": "0.1",
        "cache_write": "1.25",
    }
    for n in range(1, MODELS + 1)
]

_KEY_WEIGHTS = list(accumulate([10] * 15 + [3] * 25 + [1] * 10))
_ENDPOINTS = ("/v1/responses", "/v1/chat/completions", "/v1/messages")


def event(rng: random.Random, at_ms: int) -> dict:
    """A key mostly keeps to one upstream account and one model, with a long tail of others."""
    (key,) = rng.choices(range(KEYS), cum_weights=_KEY_WEIGHTS)
    pool = key if rng.random() < 0.8 else (key + 1) % KEYS
    rank = int(10 * rng.random() ** 10)
    upstream = pool + KEYS * rank
    model = (7 * pool + (rank if rng.random() < 0.85 else rank + 1 + rank % 3) % 15) % MODELS
    fresh, output = rng.randint(80, 4_079), rng.randint(20, 1_219)
    latency_ms = rng.randint(250, 45_249)
    return {
        "event_id": f"{rng.getrandbits(128):032x}",
        "request_id": f"{rng.getrandbits(64):016x}",
        "org_id": "default",
        "event_time": at_ms,
        "request_status": "error" if rng.random() < 0.01 else "success",
        "account_id": f"user-{key + 1:03}",
        "virtual_key_id": f"bench-key-{key + 1:03}",
        "credential_id": f"bench-auth-{upstream + 1:04}",
        "provider_code": "codex" if (upstream + 1) % 4 else "openai",
        "model": f"bench-model-{model + 1:03}",
        "requested_model": f"bench-alias-{model + 1:03}",
        "request_path": _ENDPOINTS[model % 3],
        "service_tier": ("", "default", "priority")[(model % 10 >= 2) + (model % 10 >= 8)],
        "input_tokens": fresh,
        "output_tokens": output,
        "reasoning_tokens": rng.randint(0, output),
        "cache_read_input_tokens": rng.randrange(fresh // 2),
        "cache_creation_input_tokens": rng.randrange(fresh // 5),
        "input_includes_cache": True,
        "latency_ms": latency_ms,
        "ttft_ms": 50 + rng.randrange(min(latency_ms, 8_000)),
    }


def history(count: int, end_ms: int, seed: int = 1):
    """`count` events in the order of their times, ending at `end_ms`."""
    rng, step_ms = random.Random(seed), 86_400_000 / EVENTS_PER_DAY
    for n in range(count):
        yield event(rng, end_ms - int((count - n) * step_ms))


def body(events) -> bytes:
    return json.dumps({"events": list(events)}, separators=(",", ":")).encode()

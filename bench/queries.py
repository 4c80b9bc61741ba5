"""How long answers take, and how soon an event shows in them."""

import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import contextmanager
from itertools import cycle
from urllib.parse import urlencode

from bench import traffic
from bench.background import every, timed_ms
from bench.node import Books, now_ms
from bench.traffic import DAY_MS, HOUR_MS

DASHBOARD = ("overview", "activity", "analysis", "events", "realtime")
ALL = (*DASHBOARD, "latency", "filtered")
EVENTS_PER_SECOND = 1_000
_BATCH_SIZE = 100


def _target(rng: random.Random, name: str) -> str:
    """Thirty days that end now, or at some millisecond of the last hour."""
    if name == "realtime":
        return f"/v1/stats/realtime?minutes={rng.randint(15, 60)}"
    end_ms = now_ms() - rng.choice([0, rng.randrange(HOUR_MS)])
    params = {"start": end_ms - 30 * DAY_MS - rng.randrange(HOUR_MS), "end": end_ms}
    if name == "analysis":
        params["by"] = rng.choice(["model", "key", "account", "upstream"])
    if name == "filtered":
        name = "analysis"
        params |= {"by": "model,upstream", "provider": "codex", "tier": "default"}
    return f"/v1/stats/{name}?{urlencode(params)}"


def ask_in_turn(books: Books, names: Iterable[str]) -> Callable[[], tuple[str, float]]:
    rng, turns = random.Random(), cycle(names)

    def ask() -> tuple[str, float]:
        name = next(turns)
        return name, timed_ms(books.request, _target(rng, name))

    return ask


def by_name(timings: Iterable[tuple[str, float]]) -> dict[str, list[float]]:
    found = defaultdict(list)
    for name, milliseconds in timings:
        found[name].append(milliseconds)
    return found


def under_rare_filters(books: Books) -> dict[str, list[float]]:
    """Lists over 90 days, for a project, an account and a tag that only five old calls have."""
    rng, labels = (
        random.Random(),
        {"project": "rare", "account_id": "rare", "tags": {"rare": "yes"}},
    )
    times = (now_ms() - rng.randrange(60, 80) * DAY_MS for _ in range(5))
    books.send(next(traffic.batches((traffic.event(rng, at_ms) | labels for at_ms in times), 5)))
    books.catch_up()

    def timed(path: str, name: str, value: str) -> float:
        started, params = time.perf_counter(), {name: value, "start": now_ms() - 90 * DAY_MS}
        if len(books.get(path, **params)["items"]) < 5:
            raise SystemExit(f"{path} lacks a call")
        return (time.perf_counter() - started) * 1_000

    return by_name(
        ("tag" if value == "yes" else "dimension", timed(path, name, value))
        for path in ["/v1/stats/events", "/v1/ledger/entries"] * 10
        for name, value in (("project", "rare"), ("account", "rare"), ("tag.rare", "yes"))
    )


def of_sessions(books: Books) -> dict[str, list[float]]:
    """The costliest sessions of 30 days, one session, and one request by its id."""
    items = books.get("/v1/stats/events", end=now_ms() - DAY_MS, limit=200)["items"][::10]
    targets = [("costliest", "/ui/sessions")] * 5
    targets += [("one", f"/v1/stats/session?session={item['session']}") for item in items]
    targets += [("id", f"/v1/stats/events?id={item['request_id']}") for item in items]
    return by_name((name, timed_ms(books.request, target)) for name, target in targets)


@contextmanager
def _under_load(books: Books):
    live, period = traffic.Live(now_ms()), _BATCH_SIZE / EVENTS_PER_SECOND
    with every(period, lambda: books.send(live.batch(_BATCH_SIZE, now_ms()))) as sent:
        started = time.perf_counter()
        yield live
        if len(sent) * period < 0.95 * (time.perf_counter() - started):
            raise SystemExit(f"the load fell below {EVENTS_PER_SECOND} events a second")
    books.check()


def under_load(books: Books, seconds: float) -> dict[str, list[float]]:
    with _under_load(books), every(0.15, ask_in_turn(books, ALL)) as timings:
        time.sleep(seconds)
    return by_name(timings)


def until_visible_ms(books: Books, seconds: float) -> list[float]:
    """From the receipt of one event until an overview counts it."""
    rng = random.Random()

    def probe() -> float:
        at_ms = now_ms()
        event = traffic.event(rng, at_ms) | {"project": "probe"}
        books.send(next(traffic.batches(iter([event]), 1)))
        started, only_it = time.perf_counter(), {"start": at_ms, "end": at_ms + 1}
        while not books.get("/v1/stats/overview", **only_it, project="probe")["totals"]["requests"]:
            time.sleep(0.02)
        return (time.perf_counter() - started) * 1_000

    with _under_load(books), every(0.37, probe) as delays_ms:
        time.sleep(seconds)
    return delays_ms

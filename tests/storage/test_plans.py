"""Work must not grow with what is stored. SQLite counts its steps, so no clock is needed."""

from functools import partial

import pytest
from sqlalchemy import event

from tests.support.harness import call, ms

pytestmark = pytest.mark.parametrize("engine", ["sqlite"])
MAY = {"start": "2026-05-01T00:10:00Z", "end": "2026-05-03T00:10:00Z"}
BY_ROUTE = {
    "activity": {},
    "analysis": {"by": "model,upstream", "tier": ""},
    "latency": {"by": "model"},
    "rankings": {},
}


def test_no_everyday_operation_reads_more_as_the_books_grow(books):
    steps = 0

    def count_step():
        nonlocal steps
        steps += 1

    @event.listens_for(books.db._engine, "checkout")
    def count_steps(connection, *_):
        connection.set_progress_handler(count_step, 10)

    def costs(name):
        same = {"at": "2026-05-02T10:00Z", "request_id": name, "virtual_key_id": "k"}
        same["response_id"] = name
        witness = same | {"request_id": None, "source": "codex", "output_tokens": 1}
        operations = {
            "a call": lambda: books.send(call(name, status="error", output_tokens=5, **same)),
            "a retry": lambda: books.send(call(f"{name}+", **same)),
            "a second witness": lambda: books.send(call(f"{name} again", **witness)),
            "a revision": lambda: books.send(call(name, revision=1, output_tokens=2)),
            "a conflict": lambda: books.send(call(name, output_tokens=6)),
            "a refund": lambda: books.entry(name, "refund", 1, event_id=name),
            "diagnostics": lambda: books.diagnostics(org_id="default", **MAY),
            "health": lambda: books.client.get("/health"),
            "overview": lambda: books.totals(**MAY, model="m"),
            **{
                route: partial(books.get, f"/v1/stats/{route}", **MAY, **more)
                for route, more in BY_ROUTE.items()
            },
            "requests": lambda: books.get("/v1/stats/events", start="2026-01-01", limit=1),
            "entries": lambda: books.get("/v1/ledger/entries", limit=1),
            "reviews": lambda: books.get("/v1/reviews"),
            "dead letters": lambda: books.get("/v1/dead-letters", org_id="default"),
            "explanation": lambda: books.get("/ui/explanation", event_id=name),
        }
        found = {}
        for operation, run in operations.items():
            before = steps
            run()
            found[operation] = steps - before
        return found

    books.send(call("later", at="2026-05-03T00:30Z"))
    costs("first")
    small = costs("small")
    times = range(ms("2026-02-01"), ms("2026-03-15"), 1_800_000)
    books.send(
        *(
            call(str(at), at, request_id=str(at), response_id=str(at), output_tokens=1)
            for at in times
        )
    )
    large = costs("large")

    assert {name: large[name] for name in small if large[name] > 1.5 * small[name] + 50} == {}
    assert small["a call"] > 50

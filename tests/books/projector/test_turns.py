"""Several projectors on PostgreSQL."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from meterbook.books.projector import page, turns
from meterbook.core.errors import Unavailable
from tests.support.harness import call, ms, pick

pytestmark = pytest.mark.parametrize("engine", ["postgresql"])


def events(rng, entangled):
    """So many in a hundred revise, retry or witness a call that came shortly before."""
    made = []
    for n in range(400):
        event = call(
            f"e{n}",
            at=ms("2026-03-01") + n * 1_000,
            status=rng.choice(["success", "success", "error", "canceled"]),
            account_id=f"u{rng.randrange(4)}",
            project=f"p{rng.randrange(30)}",
            request_id=f"r{n}",
            response_id=f"a{n}",
            output_tokens=rng.randrange(1, 1_000),
            source=rng.choice(["proxy", "litellm"]),
        )
        if made and rng.randrange(100) < entangled:
            other = rng.choice(made[-40:])
            shared = rng.choice(["event_id account_id", "request_id account_id", "response_id"])
            event |= {name: other[name] for name in shared.split()} | {"revision": n}
        made.append(event)
    return made


def content(books):
    """Each call's entries are in order. Those of unrelated calls may have changed places."""
    listed = sorted(books.entries(), key=lambda entry: entry["event_id"])
    entries = [pick(entry, "kind event_id account_id spend_delta_micros") for entry in listed]
    return entries, books.balances(), books.totals(), books.breaches()


@pytest.mark.parametrize(("entangled", "fails"), [(2, False), (40, False), (5, True)])
def test_three_projectors_write_the_entries_that_one_does(
    books, open_with, tmp_path, monkeypatch, entangled, fails
):
    def now_and_then_fail(*arguments):
        if fails and rng.random() < 0.2:
            raise Unavailable("lost")
        return page.write_page(*arguments)

    def project(_):
        while books.diagnostics()["pending_events"]:
            with suppress(Unavailable):
                books.project(page_size=20)

    def note_company(turn):
        company.append(len(turn._earlier))
        return project_turn(turn)

    rng, company, project_turn = random.Random(entangled), [], turns.Turn.project
    alone = open_with(data=str(tmp_path / "alone"), database=None)
    alone.price()
    for each in (alone, books):
        each.collect(*events(random.Random(1), entangled))
    alone.project(page_size=20)
    monkeypatch.setattr(turns, "write_page", now_and_then_fail)
    monkeypatch.setattr(turns.Turn, "project", note_company)

    with ThreadPoolExecutor() as pool:
        list(pool.map(project, range(3)))

    assert content(books) == content(alone)
    assert (max(company), books.diagnostics()["retrying_events"]) == (2, 0)

"""The second release's raw events open in every state that they can be in."""

import subprocess
from contextlib import closing
from itertools import product

import pytest

from meterbook.core.times import HOUR_MS, now_ms
from tests.releases.installing import RELEASES
from tests.releases.test_stored import assert_holds
from tests.support.harness import call, pick
from tests.support.processes import Server, environment

IMPORT = "imp-0123456789ab"
MAY = "2026-05-02T10:00:00Z"
# The first two share a batch, and only the first is archived.
EVENTS = [
    call("archived", output_tokens=1, import_id=IMPORT),
    call("kept", MAY, output_tokens=20, import_id=IMPORT),
    call("units", MAY, output_tokens=300, units={"images": 2}),
    call("failing", MAY, model="dear", output_tokens=10**10),
    call("dead", "2099-01-01T00:00:00Z"),
]
CLOSED = ("2026-02", "2026-03")
# The release gave a whole month to the last team, and a month with none to the next one.
MOVES = [("ana", "red", "01-01"), ("ana", "blue", "03-20"), ("bo", "red", "01-01")]
MOVES += [("bo", "", "02-20"), ("bo", "green", "04-10")]
WAITING = [call("waiting", MAY, output_tokens=4_000), call("units", MAY, revision=1)]


def answers_of(server):
    return [
        *(server.all(route) for route in ("/v1/dead-letters", "/ui/conflicts", "/v1/imports")),
        *(server.get("/ui/explanation", event_id=name) for name in ("archived", "kept")),
        *(server.requests(), server.entries()),
        server.get("/v1/statement", month="2026-03", basis="occurred") | {"meta": None},
        *(
            server.get("/v1/statement", month=m, basis="occurred", by="team")["lines"]
            for m in CLOSED
        ),
        server.get("/v1/stats/activity", start="2026-05-02", end="2026-05-04")["series"],
    ]


@pytest.mark.from_nothing
@pytest.mark.parametrize("release", RELEASES[1:], indirect=True)
def test_events_that_wait_failed_or_were_imported_go_on(release, settings, open_with, tmp_path):
    command, env = [release / ".venv/bin/meterbook"], environment(settings)

    def serve(name, *options):
        arguments = ["serve", "--listen", "127.0.0.1:0", *options]
        return closing(Server(tmp_path / name, arguments, env, command))

    with serve("was", "--roles", "collector,query") as was:
        was.ready().price()
        was.price(model="dear", output="1000000")
        was.collect(*EVENTS)
        was.collect(call("kept", MAY, output_tokens=21))
        for who, team, day in MOVES:
            entries = [{"kind": "account", "id": who, "team": team}]
            was.post("/v1/directory", entries=entries, since=f"2026-{day}")
        for who, month in product(("ana", "bo"), CLOSED):
            was.collect(call(who + month, f"{month}-02T10:00:00Z", account_id=who, output_tokens=9))
        subprocess.run([*command, "archive", "--before", "2026-05-01"], env=env, check=True)
        was.post("/v1/statement/close", month="2026-03")
        was.collect(*WAITING)
        answers = answers_of(was)

    books = open_with()
    books.now_ms = now_ms()
    assert_holds(answers_of(books), answers)
    assert pick(books.collect(*EVENTS, *WAITING), "accepted duplicated") == (0, 7)
    counts = "pending_events retrying_events dead_letters conflicts"
    assert (pick(books.diagnostics(), counts), books.breaches()) == ((3, 1, 1, 1), [])

    books.collect(call("units", MAY, output_tokens=300, units={"images": 3}))
    books.price(model="dear", output="0.000001")
    books.now_ms += HOUR_MS
    books.send(call("new", MAY, output_tokens=50_000))
    assert pick(books.diagnostics(), counts) == (0, 0, 1, 2)
    assert books.amount() == 4 * 90 + 10 + 200 + 10_000 + 40_000 + 500_000

    undone = books.post(f"/v1/imports/{IMPORT}/undo", commit=True)
    assert pick(undone, "removed spend_delta_micros") == (2, -210)
    assert (books.send(*EVENTS[2:], call("archived"))["accepted"], books.breaches()) == (1, [])

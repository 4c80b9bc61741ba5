"""A release had only amounts. The catalogue's markup in them is told from the cost."""

import subprocess
from contextlib import closing

import pytest

from meterbook.core.times import now_ms
from tests.releases.installing import RELEASES
from tests.support.harness import call, control, pick
from tests.support.processes import Server, environment

MAY = "2026-05-02T10:00:00Z"


def listed(name, **fields):
    """At the catalogue's price, it costs 1,000 micros."""
    return call(name, **{"model": "gpt-4o", "project": name, "output_tokens": 100} | fields)


@pytest.mark.parametrize("engine", ["sqlite"])
@pytest.mark.from_nothing
@pytest.mark.parametrize("release", RELEASES, indirect=True)
def test_stored_amounts_get_their_costs(release, settings, open_with, tmp_path):
    command, env = [release / ".venv/bin/meterbook"], environment(settings)
    expected = {"plain": 1_500, "revised": 1_500, "refunded": 1_100, "moved": 1_400, "own": 1_000}
    expected = {name: (micros, 1_000) for name, micros in (expected | {"repriced": 2_000}).items()}
    arguments = ["serve", "--listen", "127.0.0.1:0"]
    with closing(Server(tmp_path / "was", arguments, env, command)) as was:
        was.ready().price()
        was.put("/v1/prices/catalogue", multiplier="1.5")
        was.control(control("c", account_id="ana"))
        was.collect(
            *(listed("plain"), listed("revised", output_tokens=7), listed("refunded")),
            *(listed("moved", virtual_key_id="k", account_id="bo"), listed("own", model="m")),
            *(listed("repriced", at=MAY), listed("revised", revision=1)),
        )
        was.catch_up()
        was.entry("r", "refund", 400, event_id="refunded")
        was.entry("m", "refund", 100, event_id="moved")
        was.post("/v1/reviews/resolve", event_id="moved", to="account", account_id="cy")
        was.put("/v1/prices/catalogue", multiplier="2")
        was.post("/v1/ledger/reprice", start="2026-05-01", end="2026-06-01", commit=True)
        if "providers" in was.get("/v1/prices/catalogue"):
            discount = {"openai": {"multiplier": "0.8"}}
            was.put("/v1/prices/catalogue", multiplier="2", providers=discount)
            was.collect(listed("discounted"))
            expected["discounted"] = 1_600, 800
        was.catch_up()
        subprocess.run([*command, "archive", "--before", "2026-05-01"], env=env, check=True)

    books = open_with()
    books.now_ms = now_ms()

    found = {
        name: pick(books.totals(project=name), "amount_micros cost_micros") for name in expected
    }
    assert (found, books.breaches()) == (expected, [])
    assert [books.totals(account=name)["cost_micros"] for name in ("bo", "cy")] == [0, 1_000]
    books.send(listed("plain", revision=1, output_tokens=200))
    assert pick(books.totals(project="plain"), "amount_micros cost_micros") == (3_000, 2_000)
    assert books.breaches() == []

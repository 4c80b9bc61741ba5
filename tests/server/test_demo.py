from datetime import date, timedelta

import pytest

from meterbook.core.errors import Conflict
from meterbook.ops.demo import filling
from tests.support.harness import call
from tests.support.processes import wait_until


@pytest.fixture
def engine():
    return "sqlite"


@pytest.mark.from_nothing
@pytest.mark.cold_start
def test_the_demo_has_every_kind_of_thing_adds_up_and_keeps_flowing(serve, settings, cli):
    demo = serve("--data", settings.data, command="demo")
    state = demo.diagnostics()
    since = date.fromisoformat(state["projector"]["last_success_at"][:10]) - timedelta(days=90)
    days = demo.get("/v1/stats/overview", start=str(since), grain="day")["series"]

    assert sum(day["requests"] > 0 for day in days) >= 60
    for kind in ("unpriced", "unmeasured", "partial", "late_settlements", "refunds"):
        assert state["quality"][kind] > 0, kind
    assert demo.get("/ui/viewer")["is_demo"]
    trial = demo.all("/v1/budgets")[-1]
    assert 0.9 < trial["spent_micros"] / trial["limit_micros"] < 1
    for role, label in (("service", "Admin"), ("user", "User")):
        code, page = demo.printed(rf"{label}: +\S+code=(\S+)"), {"X-Meterbook-Page": "1"}
        demo.client.post("/ui/session", json={"code": code}, headers=page)
        assert demo.client.get("/ui/viewer", headers=page).json()["role"] == role
    wait_until(lambda: demo.diagnostics()["head_seq"] > state["head_seq"], every=0.5)
    assert cli("verify").code == 0


def test_real_books_are_never_given_samples(books):
    books.send(call("real"))

    with pytest.raises(Conflict, match="in use"):
        filling.fill(books.db, books.now_ms, lambda _: None)

    assert books.totals()["requests"] == 1

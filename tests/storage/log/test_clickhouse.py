"""The copy of the log in ClickHouse."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from meterbook.core.digests import digest64
from meterbook.ops.pipeline.clickhouse import Loading
from meterbook.storage.dialects import clickhouse as connection
from meterbook.storage.log import loading
from tests.support.harness import call, pick

pytestmark = pytest.mark.parametrize("engine", ["clickhouse"])
MONTH = {"start": "2026-03-01", "end": "2026-04-01"}


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(connection, "PAUSE_SECONDS", 0)


@pytest.fixture
def add(books):
    """Gives a function that books ten more calls, of 10 micros each, and does not load them."""
    numbers = count()

    def add():
        fields = {"output_tokens": 1, "ttft_ms": 5, "latency_ms": 900, "account_id": "ana"}
        books.collect(*(call(str(next(numbers)), **fields) for _ in range(10)))
        books.project()

    return add


def from_clickhouse_alone(books, **params):
    """With the database's own lines made worthless for a moment."""
    books.unlock_rows()
    books.sql("UPDATE book_rows SET amount_micros = amount_micros + 1000")
    try:
        return books.amount(**params)
    finally:
        books.sql("UPDATE book_rows SET amount_micros = amount_micros - 1000")


def problem(books):
    (checkpoint,) = books.diagnostics()["checkpoints"]
    return checkpoint["last_error"]


def test_it_answers_up_to_its_watermark_and_the_database_after_that(books, add):
    add()
    books.fold()
    add()

    assert (books.amount(), from_clickhouse_alone(books)) == (200, 200 + 10 * 1000)
    assert books.rollup_rows() == {name: [] for name in books.rollup_rows()}


@pytest.mark.parametrize("fault", ["before", "after", "twice"])
def test_a_load_that_is_lost_unanswered_or_repeated_counts_once(books, clickhouse, add, fault):
    add()
    books.fold()
    add()
    clickhouse.fault = lambda sql: fault if sql.startswith("INSERT") else None
    books.fold()
    assert (books.amount(), problem(books) is not None) == (200, True)

    clickhouse.fault = lambda _: None
    books.fold()

    assert (from_clickhouse_alone(books), problem(books)) == (200, None)
    clickhouse.refusals.clear()


def test_a_loader_that_dies_before_it_records_its_load_leaves_nothing(books, add, monkeypatch):
    def die(*_):
        raise SystemExit

    add()
    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(loading, "check_loaded", die)
        books.fold()
    books.fold()

    assert from_clickhouse_alone(books) == 100


def test_of_two_loaders_one_counts(books, clickhouse, add):
    both = threading.Barrier(2)
    add()
    clickhouse.fault = lambda sql: sql.startswith("INSERT") and both.wait(60) and None

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: loading.load_next(books.db, 0), range(2)))

    assert clickhouse.sql(f"SELECT count() FROM {clickhouse.table()}") == ["20"]
    assert from_clickhouse_alone(books) == 100


def test_while_it_is_down_ingest_and_budgets_go_on_and_answers_are_right(books, clickhouse, add):
    books.now_ms -= 140 * 86_400_000
    books.put("/v1/budgets/cap", period="month", action="block", limit_micros=1_000)
    add()
    books.archive("2026-06-01")
    clickhouse.fault = lambda _: "before"

    add()
    books.fold()

    assert (books.amount(), books.all("/v1/budgets")[0]["spent_micros"]) == (200, 200)
    assert problem(books) == "ClickHouse failed: it cannot be reached"
    assert books.client.get("/health").json()["status"] == "degraded"
    clickhouse.fault = lambda _: None
    books.fold()
    assert from_clickhouse_alone(books) == 200


def test_once_dropped_it_fills_again_from_the_archive_and_the_database(books, clickhouse, add):
    add()
    books.archive("2026-06-01")
    add()
    clickhouse.drop()
    assert books.amount() == 200

    loader = Loading(books.db, books.clock)
    loader.load(must_check=True)
    books.now_ms += 30_000
    while loader.load(must_check=True):
        pass

    assert clickhouse.sql(f"SELECT count() FROM {clickhouse.table()}") == ["20"]
    assert from_clickhouse_alone(books) == 200
    clickhouse.refusals.clear()


def test_books_that_had_rollups_serve_while_it_fills(open_with, clickhouse):
    before = open_with(clickhouse=None)
    before.price()
    before.send(*(call(str(n), output_tokens=1) for n in range(10)))
    books = open_with()

    assert books.amount() == 100
    books.fold()
    books.sql("UPDATE money_overview SET charge_micros = 0")
    assert from_clickhouse_alone(books) == 100


def test_verify_finds_a_changed_line_and_rebuild_mends_it(books, clickhouse, add, cli):
    add()
    books.fold()
    change = "UPDATE model = 'other' WHERE event_seq = 3 SETTINGS mutations_sync = 2"
    clickhouse.sql(f"ALTER TABLE {clickhouse.table()} {change}")

    assert "clickhouse: it differs from the log" in cli("verify").out
    assert (cli("rebuild").code, cli("verify").code) == (0, 0)
    assert from_clickhouse_alone(books, model="m") == 100


def test_a_replica_that_lacks_a_load_gives_no_answer(books, clickhouse, add, cli):
    for _ in range(2):
        add()
        books.fold()
    lose = "DELETE WHERE event_seq > 10 SETTINGS mutations_sync = 2"
    clickhouse.sql(f"ALTER TABLE {clickhouse.table()} {lose}")

    for params in ({}, {"model": "m", "account": "ana"}, {"start": "2026-03-01T09:59:59Z"}):
        assert books.amount(**params) == 200
    assert books.breaches() == ["clickhouse: it lacks lines; run: meterbook rebuild"]
    assert cli("rebuild").code == 0


@pytest.mark.parametrize("lines", [[10, 10], [5, 5], [0, 10]])
def test_an_answer_needs_the_count_of_every_shard(books, add, lines):
    """The one shard that is here answers well. The books know of another, which says nothing."""
    add()
    books.fold()
    books.sql(f"UPDATE clickhouse_loads SET lines_json = '{lines}'")

    assert from_clickhouse_alone(books) == 100 + 10 * 1000
    books.sql("UPDATE clickhouse_loads SET lines_json = '[10]'")
    assert from_clickhouse_alone(books) == 100


def test_a_stale_answer_now_and_then_drops_nothing(books, clickhouse, add):
    add()
    loader = Loading(books.db, books.clock)
    loader.load(must_check=True)
    table = clickhouse.table()

    for _ in range(3):
        clickhouse.sql(f"ALTER TABLE {table} DETACH PARTITION ALL")
        loader.load(must_check=True)
        assert (loader.problem, books.amount()) == ("ClickHouse failed: it lacks lines", 100)
        clickhouse.sql(f"ALTER TABLE {table} ATTACH PARTITION tuple()")
        books.now_ms += 20_000
        loader.load(must_check=True)

    assert (clickhouse.table(), loader.problem, from_clickhouse_alone(books)) == (table, None, 100)


def test_the_default_pages_are_served_by_pre_aggregates(books, clickhouse):
    fields = {"output_tokens": 1, "ttft_ms": 5, "latency_ms": 900}
    books.send(*(call(str(n), **fields) for n in range(10)))
    clickhouse.statements.clear()

    for page in ("overview", "activity", "rankings", "health", "latency"):
        books.get(f"/v1/stats/{page}", **MONTH)
    for by in ("model", "account", "key", "project", "provider"):
        books.get("/v1/stats/analysis", by=by, **MONTH)

    assert len(clickhouse.statements) >= 10
    # Among ten samples, the engine sees no gain in the order of their ranks.
    for statement in (each for each in clickhouse.statements if "sample_rank" not in each):
        query = statement.removesuffix("\n FORMAT Native")
        plan = clickhouse.sql(f"EXPLAIN {query} SETTINGS force_optimize_projection = 1")
        assert "sums_" in "".join(plan), statement


def test_the_samples_that_are_drawn_are_those_of_the_lowest_rank(books, monkeypatch):
    monkeypatch.setattr("meterbook.reports.stats.latency.POINTS_MAX", 10)
    ids = [str(n) for n in range(600)]
    books.send(*(call(each, ttft_ms=5, latency_ms=900) for each in ids))

    drawn = [point["event_id"] for point in books.get("/v1/stats/latency", **MONTH)["points"]]

    assert drawn == sorted(ids, key=lambda each: digest64(each) % 2**31)[:10]


def test_users_text_stays_text(books):
    odd = ["x' OR 1=1 --", "\\'", "{a:String} %s ?", "\n FORMAT CSV", "中文"]
    books.send(
        *(call(str(n), project=p, tags={"t": p}, output_tokens=n + 1) for n, p in enumerate(odd))
    )
    stored = [request["project"] for request in books.requests()]

    amounts = [from_clickhouse_alone(books, project=p, **{"tag.t": p}) for p in odd[:3] + odd[4:]]

    assert (len(stored), amounts) == (5, [10, 20, 30, 50])


def test_a_server_fills_it_by_its_setting_alone(serve, clickhouse):
    server = serve()
    server.collect(*(call(str(n), billable_amount="1") for n in range(10)))
    server.catch_up()

    assert clickhouse.sql(f"SELECT sum(charge_micros) FROM {clickhouse.table()}") == ["10000000"]
    assert pick(server.totals(), "requests amount_micros") == (10, 10**7)
    assert clickhouse.url not in server.output()

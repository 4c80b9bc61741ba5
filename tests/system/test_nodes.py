"""Several nodes on one PostgreSQL."""

import os
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx2
import psycopg
import pytest

from meterbook.core.system.settings import Settings
from tests.support.harness import SERVICE_TOKEN, Caller, call, pick
from tests.support.postgres import Postgres
from tests.support.processes import wait_until

pytestmark = pytest.mark.parametrize("engine", ["postgresql"])


def waiting_for_a_lock(books):
    return books.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'")


@contextmanager
def committing_late(books, work):
    """Runs `work` in a thread, and holds its commit until the block ends."""
    write, is_ready, may_commit = books.db.write, threading.Event(), threading.Event()

    @contextmanager
    def held_write(**options):
        books.db.write = write
        with write(**options) as tx:
            yield tx
            is_ready.set()
            may_commit.wait(60)

    books.db.write = held_write
    with ThreadPoolExecutor() as pool:
        late = pool.submit(work)
        assert is_ready.wait(60)
        try:
            yield pool
        finally:
            may_commit.set()
        late.result()


def test_an_append_that_commits_late_is_not_skipped(books):
    books.send(call("a", output_tokens=100))
    books.collect(call("b", output_tokens=1))

    with committing_late(books, lambda: books.entry("r", "refund", 300, event_id="a")) as pool:
        projecting = pool.submit(books.project)
        wait_until(lambda: projecting.done() or waiting_for_a_lock(books))
        books.fold()
    projecting.result()
    books.fold()

    assert books.amount(day="2026-03-01") == 710


def test_a_batch_that_commits_late_is_not_skipped(books):
    with committing_late(books, lambda: books.collect(call("first", output_tokens=1))):
        books.send(call("second", output_tokens=2))
        assert books.amount() == 20

    books.project()

    assert books.amount() == 30


def test_concurrent_refunds_never_exceed_the_spend(books):
    books.send(call("a", output_tokens=100))

    with ThreadPoolExecutor(8) as pool:
        answers = list(
            pool.map(lambda n: books.entry(f"r{n}", "refund", 300, event_id="a"), range(24))
        )

    assert sorted(answer.status_code for answer in answers) == [200] * 3 + [409] * 21
    assert books.amount() == 100


@pytest.mark.from_nothing
def test_first_starts_migrate_once_and_a_revocation_holds_on_every_node(serve):
    nodes = [
        serve("--roles", roles, wait=False, SERVICE_TOKEN="")
        for roles in ("collector", "query", "pipeline")
    ]
    collector, query, _ = (node.ready() for node in nodes)
    (token,) = [
        line.split()[-1] for n in nodes for line in n.output().splitlines() if "mbk_" in line
    ]
    admin = Caller(query.client, token)
    made = admin.post("/v1/tokens", role="ingest", org_id="default")
    sender = Caller(collector.client, made["token"])

    sender.collect(call("a", billable_amount="1"))
    wait_until(lambda: admin.amount() == 1_000_000)
    admin.request("DELETE", f"/v1/tokens/{made['id']}")

    assert sender.refusal("POST", "/v1/usage-events:batch", {"events": [call("b")]})[0] == 401


def test_a_node_frozen_in_the_middle_of_a_write_is_taken_over(books, serve, settings):
    server = serve()
    with psycopg.connect(settings.database, application_name="meterbook") as frozen:
        frozen.execute("SELECT * FROM log_head FOR UPDATE")
        frozen.pgconn.exec_(b"COPY orgs FROM STDIN")

        server.collect(call("a", output_tokens=1))
        wait_until(lambda: server.amount() == 10)
        frozen.close()


class TestOnAServerOfItsOwn:
    @pytest.fixture
    def own(self, engine):
        with Postgres(durable=True) as server:
            yield server

    @pytest.fixture
    def settings(self, own, tmp_path):
        return Settings(
            data=str(tmp_path / "data"), database=own.new_database(), service_token=SERVICE_TOKEN
        )

    def test_overlapping_batches_while_nodes_and_the_database_are_killed(self, own, serve, cli):
        nodes = [node.ready() for node in [serve(wait=False) for _ in range(3)]]
        stopping, acknowledged = threading.Event(), set()

        def send(place):
            rng = random.Random(place)
            while not stopping.wait(0.02):
                # Every sender draws from the same moving window, in its own order.
                numbers = rng.sample(range(len(acknowledged), len(acknowledged) + 80), 40)
                events = [
                    call(
                        str(n),
                        account_id=f"u{n // 2 % 5}",
                        request_id=str(n // 2),
                        billable_amount="1",
                    )
                    for n in numbers
                ]
                while not self.is_taken(rng.choice(nodes), events):
                    pass
                acknowledged.update(numbers)

        def make_progress():
            goal = len(acknowledged) + 150
            wait_until(lambda: len(acknowledged) >= goal)

        with ThreadPoolExecutor() as pool:
            senders = [pool.submit(send, place) for place in range(3)]
            try:
                for place in range(3):
                    make_progress()
                    os.kill(nodes[place].child_pid(), signal.SIGKILL)
                    nodes[place].kill()
                    nodes[place] = serve()
                    if place == 1:
                        own.stop()
                        wait_until(lambda: nodes[0].client.get("/health").status_code == 503)
                        own.start()
                make_progress()
            finally:
                stopping.set()
        assert [sender.result() for sender in senders] == [None] * 3
        nodes[0].catch_up()

        totals = nodes[2].totals()
        assert pick(totals, "executions amount_micros") == (
            len(acknowledged),
            len(acknowledged) * 10**6,
        )
        assert totals["requests"] == len({n // 2 for n in acknowledged})
        assert (cli("verify").code, "deadlock" in (own.folder / "log").read_text()) == (0, False)

    @staticmethod
    def is_taken(node, events):
        with suppress(httpx2.TransportError):
            response = node.request("POST", "/v1/usage-events:batch", {"events": events})
            assert response.status_code in (200, 503), response.text
            return response.status_code == 200
        return False

    def test_a_streaming_replica_serves_queries(self, own, serve, settings, books):
        books.send(call("a", output_tokens=1))
        made = books.post("/v1/tokens", role="admin", org_id="default")
        with Postgres(replica_of=own) as replica:
            url = replica.url(settings.database.rpartition("/")[2])
            split = serve("--roles", "query", METERBOOK_READ_DATABASE=url)
            only = serve("--roles", "query", "--database", url, SERVICE_TOKEN="")
            reader = Caller(only.client, made["token"])
            books.send(call("b", output_tokens=2))
            wait_until(lambda: split.amount() == reader.amount() == 30)
            assert reader.entry("t", "topup", 1, account_id="a").status_code == 503
            assert only.client.get("/health").status_code == 200

            replica.execute("SELECT pg_wal_replay_pause()")
            books.send(call("c", output_tokens=4))
            assert split.request("DELETE", f"/v1/tokens/{made['id']}").status_code == 204

            assert (split.amount(), books.amount()) == (30, 70)
            assert (
                Caller(split.client, made["token"]).refusal("GET", "/v1/stats/overview")[0] == 401
            )

"""Real books behind the real HTTP application, with a clock and a pipeline moved by hand."""

import json
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import pytest
from msgspec.structs import replace
from sqlalchemy import inspect, text
from starlette.testclient import TestClient

from meterbook.books.projector.worker import project_page
from meterbook.core import times
from meterbook.ops.archive.archiving import archive_raw_events
from meterbook.ops.opening import open_books, store_unknown_keys
from meterbook.ops.pipeline.folding import fold_all
from meterbook.ops.verify.invariants import find_breaches
from meterbook.reports.rollups.kinds import ROLLUPS
from meterbook.reports.rollups.rebuild import Rebuild
from meterbook.server.api.app import create_app
from meterbook.server.api.node import Node
from meterbook.storage.log import scan
from meterbook.storage.log.sealing import seal_so_far
from meterbook.storage.raw_events import read_batches

SERVICE_TOKEN = "the-service-token"
# In micros for each token, which is also dollars for a million.
TEST_PRICE = {
    "model": "m",
    "effective_from": "2000-01-01T00:00:00Z",
    "input": "2",
    "cache_read": "0.2",
    "cache_write": "2.5",
    "cache_write_1h": "4",
    "output": "10",
}
ALWAYS = {"start": "2025-01-01", "end": f"{datetime.now(UTC).year + 1}-01-01"}


def sample_data(name):
    """A recorded file that is not ours to distribute, kept beside the checkout."""
    path = Path(__file__).parents[3] / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the recorded data set {name} is not beside this checkout")
    return path


def ms(text):
    moment = datetime.fromisoformat(text)
    since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    return since // timedelta(milliseconds=1)


def call(event_id, at="2026-03-01T10:00:00Z", status="success", **fields):
    base = {"event_id": event_id, "org_id": "default", "event_time": at, "request_status": status}
    return base | {"model": "m"} | fields


def control(event_id, key="k", since="2026-01-01T00:00:00Z", **fields):
    base = {"event_id": event_id, "org_id": "default", "virtual_key_id": key}
    return base | {"change_type": "virtual_key_issued", "effective_from": since} | fields


def pick(record, names):
    return tuple(record[name] for name in names.split())


class Caller:
    """Calls the API with one token. `get` and `post` expect success and return the JSON."""

    def __init__(self, client, token):
        self.client = client
        self.headers = {"Authorization": f"Bearer {token}"}

    def request(self, method, path, body=None, **params):
        content = None if body is None else json.dumps(body)
        return self.client.request(
            method, path, content=content, params=params, headers=self.headers
        )

    def get(self, path, **params):
        return _succeeded(self.request("GET", path, **params))

    def post(self, path, **body):
        return _succeeded(self.request("POST", path, body))

    def put(self, path, **body):
        return _succeeded(self.request("PUT", path, body))

    def delete(self, path, **params):
        response = self.request("DELETE", path, **params)
        assert response.status_code == 204, response.text

    def refusal(self, method, path, body=None, **params):
        response = self.request(method, path, body, **params)
        assert response.json().keys() == {"code", "message"}, response.text
        return response.status_code, response.json()["message"]

    def all(self, path, **params):
        page = self.get(path, **params)
        items = page["items"]
        while page["next_cursor"]:
            page = self.get(path, **params, cursor=page["next_cursor"])
            items += page["items"]
        return items

    def totals(self, day=None, **params):
        if day:
            params |= {"start": day, "end": str(date.fromisoformat(day) + timedelta(days=1))}
        return self.get("/v1/stats/overview", **ALWAYS | params)["totals"]

    def amount(self, **params):
        return self.totals(**params)["amount_micros"]

    def requests(self, **params):
        return self.all("/v1/stats/events", **ALWAYS | params)

    def entries(self, **params):
        """Oldest first."""
        return self.all("/v1/ledger/entries", **ALWAYS | params)[::-1]

    def postings(self, **params):
        return [pick(e, "kind account_id spend_delta_micros") for e in self.entries(**params)]

    def balances(self, **params):
        listed = self.all("/v1/ledger/balances", **params)
        return {item["account_id"]: item["balance_micros"] for item in listed}

    def diagnostics(self, **params):
        return self.get("/v1/stats/diagnostics", **params)

    def raw_event(self, event_id):
        (execution,) = self.get("/ui/explanation", event_id=event_id)["executions"]
        return execution["raw_event"]

    def metrics(self):
        lines = self.client.get("/metrics").text.splitlines()
        samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}

    def collect(self, *events):
        return self.post("/v1/usage-events:batch", events=events)

    def control(self, *events):
        receipt = self.post("/v1/control-events:batch", events=events)
        assert receipt["errors"] == []

    def price(self, **changes):
        return self.post("/v1/prices", prices=[TEST_PRICE | changes])

    def entry(self, entry_id, kind, amount_micros, **fields):
        body = {"entry_id": entry_id, "kind": kind, "amount_micros": amount_micros} | fields
        return self.request("POST", "/v1/ledger/entries", body)

    def as_(self, role, org_id="default", **fields):
        made = self.post("/v1/tokens", role=role, org_id=org_id, **fields)
        return Caller(self.client, made["token"])


class Books(Caller):
    def __init__(self, db, settings):
        self.db, self.settings = db, settings
        self.now_ms = ms("2026-08-01T12:00:00Z")
        self.node = Node(db, settings, self.clock)
        super().__init__(TestClient(create_app(self.node)), SERVICE_TOKEN)

    def clock(self):
        return self.now_ms

    def send(self, *events):
        receipt = self.collect(*events)
        assert receipt["errors"] == []
        self.project()
        self.fold()
        return receipt

    def project(self, page_size=1_000):
        while project_page(self.db, self.clock, page_size):
            pass

    def fold(self):
        fold_all(self.db, self.clock)

    def rebuild(self, rollups=ROLLUPS, progress=lambda _: None, **options):
        Rebuild(self.db, self.clock, progress).run(rollups, **options)

    def archive(self, before):
        before_ms = ms(before) if isinstance(before, str) else before
        seal_so_far(self.db)
        self.fold()
        return sum(archive_raw_events(self.db, before_ms))

    def rollup_rows(self):
        """Of every generation, less the generation itself."""
        return {
            r.name: sorted(row[1:] for row in self.sql(f"SELECT * FROM {r.table.name}"))
            for r in ROLLUPS
        }

    def unlock_rows(self):
        """Let a test change what the database otherwise refuses to."""
        if self.db.has_one_writer:
            for action in ("update", "delete"):
                self.sql(f"DROP TRIGGER IF EXISTS rows_refuse_{action}")
        else:
            self.sql("DROP TRIGGER IF EXISTS rows_refuse_changes ON book_rows")

    def stored_json(self):
        """Of each raw event in the database, in order. It is compressed there."""
        with self.db.read() as tx:
            return [json for batch in read_batches(tx) for json in batch.events.values()]

    def stored_text(self):
        """All that the database holds, whatever its tables are, to be searched for a secret."""
        with self.db.read() as tx:
            tables = inspect(tx.connection).get_table_names()
            rows = [tuple(row) for name in tables for row in tx.rows(text(f"SELECT * FROM {name}"))]
        return str([rows, self.stored_json()])

    def breaches(self):
        """Commands book by the real clock, so the later of the two clocks is used."""
        return list(find_breaches(self.db, lambda: max(self.now_ms, times.now_ms())))

    def sql(self, statement, **values):
        with self.db.write() as tx:
            result = tx.connection.execute(text(statement), values)
            return [tuple(row) for row in result] if result.returns_rows else None


def opener(stack, settings):
    """Gives a function that opens books, with changes to the settings, until the stack closes."""
    # So that a few calls are enough to reach each way of reading the log.
    stack.enter_context(patch.multiple(scan, _LINES_PER_START=2, _LINES_PER_FILE=0))

    def open_with(**changes):
        changed = replace(settings, **{"timezone": "UTC"} | changes)
        books = Books(stack.enter_context(open_books(changed)), changed)
        stack.enter_context(books.client)
        if changed.unknown_keys:
            store_unknown_keys(books.db, changed.unknown_keys)
        return books

    return open_with


def _succeeded(response):
    assert response.status_code == 200, response.text
    return response.json()

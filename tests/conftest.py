import gc
import os
from contextlib import ExitStack, closing
from itertools import count
from typing import NamedTuple

import pytest
from hypothesis import settings as hypothesis_settings
from msgspec.structs import replace

from meterbook.cli.main import run
from meterbook.core.system.settings import Settings

pytest.register_assert_rewrite(
    "tests.support.harness",
    "tests.support.processes",
    "tests.system.history",
    "tests.system.simulation",
)

from tests.support.clickhouse import CLUSTER, ClickHouse, clickhouse_server  # noqa: E402
from tests.support.harness import SERVICE_TOKEN, opener  # noqa: E402
from tests.support.leaks import collect_leaks, watch_sockets  # noqa: E402
from tests.support.postgres import Postgres  # noqa: E402
from tests.support.processes import Server, environment  # noqa: E402
from tests.support.services import pgbouncer  # noqa: E402
from tests.support.statement_cache import share_compiled_statements  # noqa: E402
from tests.support.templates import Templates  # noqa: E402

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")
share_compiled_statements()
watch_sockets()


def pytest_collection_finish():
    """Keeps the garbage collector from walking every imported SDK again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def _closes_what_it_opens(request):
    yield
    request.node.funcargs.clear()
    assert collect_leaks() == []


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def clickhouse_url():
    with clickhouse_server() as url:
        yield url


@pytest.fixture(scope="session")
def pgbouncer_port(postgres):
    with pgbouncer(postgres) as port:
        yield port


@pytest.fixture(params=os.environ.get("TEST_ENGINES", "sqlite postgresql").split())
def engine(request):
    """Every test that opens the books runs on both databases.

    A test can also name `pgbouncer`, `clickhouse` or `cluster`, each of which is with PostgreSQL.
    """
    return request.param


@pytest.fixture
def clickhouse(engine, clickhouse_url):
    with closing(ClickHouse(clickhouse_url, CLUSTER if engine == "cluster" else None)) as database:
        yield database
        # A query that it refuses is answered from PostgreSQL, so no other check would notice.
        assert database.refusals == []


@pytest.fixture
def settings(engine, request, tmp_path):
    """Names a data folder that does not exist yet and, on PostgreSQL, an empty database."""
    server = request.getfixturevalue("postgres") if engine != "sqlite" else None
    url = server.new_database() if server else None
    settings = Settings(
        data=str(tmp_path / "data"),
        database=url,
        service_token=SERVICE_TOKEN,
        # The default is a real host. This one is refused before any connection is made.
        catalogue_url="none",
    )
    if engine == "pgbouncer":
        port = request.getfixturevalue("pgbouncer_port")
        settings = replace(settings, database=url.replace(f":{server.port}/", f":{port}/"))
    elif engine in ("clickhouse", "cluster"):
        copy = request.getfixturevalue("clickhouse")
        settings = replace(settings, clickhouse=copy.url, clickhouse_cluster=copy.cluster)
    yield settings
    if server:
        server.drop_database(url)


@pytest.fixture(scope="session")
def templates(tmp_path_factory):
    return Templates(tmp_path_factory.mktemp("templates"))


@pytest.fixture
def copy_schema(settings, templates, request):
    """Gives a function that copies the schema into the test's database, if that is still unused.

    For a test marked `from_nothing` the function does nothing, so the product has to migrate.
    """

    def copy():
        if request.node.get_closest_marker("from_nothing"):
            return
        if settings.database is None:
            templates.copy_to_sqlite(settings)
        elif "postgres" in request.fixturenames:
            templates.copy_to_postgres(request.getfixturevalue("postgres"), settings.database)

    return copy


@pytest.fixture
def open_with(settings, copy_schema):
    """Opens books with no prices in them."""
    with ExitStack() as stack:
        open_books = opener(stack, settings)

        def open_with(**changes):
            if not changes.keys() & {"data", "database"}:
                copy_schema()
            return open_books(**changes)

        yield open_with


@pytest.fixture
def books(open_with):
    """Books in UTC, with the test price for the model `m`. They must add up after each test."""
    books = open_with()
    books.price()
    yield books
    assert books.breaches() == []


class Ran(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(settings, monkeypatch, capsys, tmp_path):
    """Runs a command in this process, on the same books as `open_with`."""
    for name, value in environment(settings).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("meterbook.ops.opening.get_localzone_name", lambda: "UTC")
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        code = run([str(argument) for argument in arguments])
        return Ran(code, *capsys.readouterr())

    return run_command


@pytest.fixture
def serve(settings, copy_schema, request, tmp_path):
    """Starts `meterbook serve` as a process, on a free port."""
    cold = bool(request.node.get_closest_marker("cold_start"))
    numbers = count()
    with ExitStack() as stack:

        def start(*arguments, wait=True, command="serve", **env):
            copy_schema()
            folder = tmp_path / f"server-{next(numbers)}"
            arguments = [command, "--listen", "127.0.0.1:0", *arguments]
            server = Server(folder, arguments, environment(settings, **env), cold=cold)
            stack.callback(server.close)
            return server.ready() if wait else server

        yield start

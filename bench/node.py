"""A server for a benchmark, in a folder that is removed afterwards."""

import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from meterbook.settings import Settings
from tests.postgres import Postgres
from tests.processes import Server, environment


@contextmanager
def running_server(postgresql: bool = False):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="meterbook-bench-")))
        url = stack.enter_context(Postgres(durable=True)).new_database() if postgresql else None
        settings = Settings(data=str(folder / "data"), database=url)
        arguments = ["serve", "--listen", "127.0.0.1:0"]
        server = stack.enter_context(
            closing(Server(folder / "out", arguments, environment(settings)))
        )
        server.settings = settings
        yield server.ready()


def post_batch(server: Server, body: bytes) -> dict:
    response = server.client.post("/v1/usage-events:batch", content=body, headers=server.headers)
    response.raise_for_status()
    return response.json()

"""On PostgreSQL, ends a writer that has frozen while it holds a lock. That is all the
coordination that nodes need: its work rolls back, and another node does it.

No timeout of the server's covers a client that stops in the middle of a COPY or of a result. And
to the server, a frozen client looks the same as one that is computing. So during a long write,
each process shows that it is alive on a second connection.
"""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from sqlalchemy.exc import DBAPIError

Connect = Callable[[], psycopg.Connection[Any]]

_HEARTBEAT_SECONDS = 0.5
_END_FROZEN_WRITERS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity AS writer
    WHERE datname = current_database() AND usename = current_user
      AND split_part(application_name, ' ', 1) = 'meterbook'
      AND backend_xid IS NOT NULL AND wait_event_type = 'Client'
      AND state_change < now() - interval '3 seconds'
      AND NOT EXISTS (
        SELECT FROM pg_stat_activity AS heartbeat
        WHERE heartbeat.application_name = writer.application_name || ' alive'
          AND heartbeat.state_change > now() - interval '3 seconds'
      )
"""
_BEAT = "SELECT set_config('application_name', %s, true)"


def new_application_name() -> str:
    """The name of one process's connections. It ties them to that process's heartbeat."""
    return f"meterbook {secrets.token_hex(6)}"


@contextmanager
def taking_over(connect: Connect, application_name: str) -> Iterator[None]:
    """Wraps a write. If the write waits in vain for a lock, any frozen writer is ended."""
    done = threading.Event()
    threading.Thread(target=_beat, args=(connect, application_name, done), daemon=True).start()
    try:
        yield
    except (psycopg.Error, DBAPIError) as error:
        if isinstance(getattr(error, "orig", error), psycopg.errors.LockNotAvailable):
            with connect() as connection:
                connection.execute(_END_FROZEN_WRITERS)
        raise
    finally:
        done.set()


def _beat(connect: Connect, application_name: str, done: threading.Event) -> None:
    """Most writes are over before the first beat, and so never open the second connection."""
    while not done.wait(_HEARTBEAT_SECONDS):
        with suppress(psycopg.Error), connect() as connection:
            connection.execute(_BEAT, [f"{application_name} alive"])
            while not done.wait(_HEARTBEAT_SECONDS):
                connection.execute("SELECT 1")

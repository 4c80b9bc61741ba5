"""The connection to ClickHouse. After a failure it is left alone for a few seconds."""

import logging
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http.client import HTTPException
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote, urlsplit

from meterbook.core.errors import BadInput, LacksLines, Unavailable

PAUSE_SECONDS = 5
_WRITE_SECONDS_MAX = 120
# Whatever the user's profile says, a query gives all of its rows or fails.
_WHOLE_ANSWERS = {
    "wait_end_of_query": 1,
    "skip_unavailable_shards": 0,
    "use_query_cache": 0,
    **{f"{limit}_overflow_mode": "throw" for limit in ("read", "result", "group_by", "timeout")},
}

_log = logging.getLogger(__name__)


class ClickHouse:
    def __init__(self, url: str, cluster: str | None, read_seconds_max: float) -> None:
        try:
            parts = urlsplit(url)
            port = parts.port or (8443 if parts.scheme == "https" else 8123)
            self.database = parts.path.strip("/") or "default"
            is_sound = (
                parts.scheme in ("http", "https")
                and parts.hostname
                and re.fullmatch(r"[\w-]+", self.database)
            )
        except ValueError:
            is_sound = False
        if not is_sound:
            raise BadInput("clickhouse: write it like http://USER:PASSWORD@HOST:PORT/DATABASE")
        if find_spec("clickhouse_connect") is None:
            raise BadInput("clickhouse: needs an extra: in a clone, pip install '.[clickhouse]'")
        self.cluster, self._read_seconds_max = cluster, read_seconds_max
        self._options = {"interface": parts.scheme, "host": parts.hostname, "port": port}
        self._options |= {
            "username": unquote(parts.username or "default"),
            "password": unquote(parts.password or ""),
        }
        self._clients: dict[float, Any] = {}
        self._connecting, self._failed_at = threading.Lock(), -float(PAUSE_SECONDS)

    @property
    def is_resting(self) -> bool:
        return time.monotonic() - self._failed_at < PAUSE_SECONDS

    def close(self) -> None:
        while self._clients:
            self._clients.popitem()[1].close()

    def rows(self, sql: str) -> Sequence[Sequence[Any]]:
        settings = _WHOLE_ANSWERS | {
            "max_query_size": 2**26,
            "max_execution_time": int(self._read_seconds_max) + 1,
            # ClickHouse Cloud spreads calls over its replicas. With this, each catches up first.
            "select_sequential_consistency": int(not self.cluster),
        }
        with self._calling(self._read_seconds_max) as client:
            rows: Sequence[Sequence[Any]] = client.query(sql, settings=settings).result_rows
        return rows

    def execute(self, sql: str) -> None:
        """The server gives up on a replica before we give up on the server, and so says why."""
        with self._calling(_WRITE_SECONDS_MAX) as client:
            client.command(sql, settings={"distributed_ddl_task_timeout": _WRITE_SECONDS_MAX - 20})

    def insert(self, table: str, parquet: bytes) -> None:
        """It asks for no quorum, which would stop a shard of two replicas while one is down."""
        settings = {"async_insert": 0, "distributed_foreground_insert": 1}
        with self._calling(_WRITE_SECONDS_MAX) as client:
            client.raw_insert(table, None, parquet, settings, "Parquet")

    @contextmanager
    def _calling(self, seconds_max: float) -> Iterator[Any]:
        from clickhouse_connect import get_client
        from clickhouse_connect.driver.exceptions import ClickHouseError, StreamFailureError
        from urllib3.exceptions import HTTPError

        # Its own log would quote queries, and so users' text.
        logging.getLogger("clickhouse_connect").setLevel(logging.CRITICAL)
        try:
            with self._connecting:
                if seconds_max not in self._clients:
                    self._clients[seconds_max] = get_client(
                        **self._options,  # type: ignore[arg-type]
                        connect_timeout=2,
                        send_receive_timeout=int(seconds_max) + 1,
                        query_retries=0,
                        compress=False,
                        autogenerate_session_id=False,
                    )
            yield self._clients[seconds_max]
        except (ClickHouseError, StreamFailureError, HTTPError, HTTPException, OSError) as error:
            # An error's text can quote the query. Its name in capitals says enough.
            code = re.search(r"\(([A-Z_]{5,})\)", str(error))
            cause = code[1] if code else "it cannot be reached"
            if not self.is_resting:
                _log.warning("ClickHouse failed", extra={"cause": cause})
            self._failed_at = time.monotonic()
            kind = LacksLines if cause in ("UNKNOWN_TABLE", "UNKNOWN_DATABASE") else Unavailable
            raise kind(f"ClickHouse failed: {cause}") from error


def literal(values: Sequence[str]) -> str:
    """A list of texts, as SQL."""
    from clickhouse_connect.driver.binding import format_query_value

    return f"({', '.join(map(format_query_value, values)) or 'NULL'})"

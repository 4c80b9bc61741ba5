"""PostgreSQL: many writers, which take their row locks in key order and so cannot deadlock."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    ColumnElement,
    Connection,
    Integer,
    Subquery,
    Table,
    Text,
    any_,
    cast,
    create_engine,
    func,
    literal,
    select,
)
from sqlalchemy.exc import DBAPIError
from sqlalchemy.types import UserDefinedType

from meterbook.core.errors import BadInput, Unavailable
from meterbook.storage.dialects.base import Dialect
from meterbook.storage.dialects.takeover import new_application_name, taking_over
from meterbook.storage.transaction import Columns, Row, Transaction

# These are set in each transaction, since behind a pooler the next may be on another connection.
_SETTINGS = "; ".join(
    f"SET LOCAL {setting}"
    for setting in (
        "lock_timeout = '4s'",
        "jit = off",
        # Every query is written as loops over indexes, as SQLite runs it. Left to choose,
        # PostgreSQL scans whole tables whenever its statistics lag behind a burst of events.
        *(f"enable_{plan} = off" for plan in ("seqscan", "bitmapscan", "hashjoin", "mergejoin")),
        "max_parallel_workers_per_gather = 0",
    )
)
# A server tuned to acknowledge before it syncs would lose events that we have acknowledged.
_DURABLE = (
    "SELECT set_config('synchronous_commit', 'on', true)"
    " WHERE current_setting('synchronous_commit') = 'off'"
)
# Without these, a server that vanished would be waited for until the kernel gave up.
_OPTIONS = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 20_000}
_UPGRADE_LOCK = 27301
_OLDER_SECONDS_MAX = 60
_IS_OLDER = """
    SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()
    AND backend_type = 'client backend'
    AND greatest(age(backend_xmin), age(backend_xid)) >= age(%s::xid)
"""
# The join leaves out any setting that an older server does not have.
_LIFT_LIMITS = """
    SELECT set_config(name, wanted, true) FROM pg_settings JOIN (VALUES
        ('statement_timeout', '0'), ('lock_timeout', '0'), ('transaction_timeout', '0'),
        ('idle_in_transaction_session_timeout', '0'),
        ('enable_seqscan', 'on'), ('enable_bitmapscan', 'on'),
        ('enable_hashjoin', 'on'), ('enable_mergejoin', 'on')
    ) AS lifted (name, wanted) USING (name)
"""


class Postgres(Dialect):
    has_one_writer = False
    failures = (psycopg.OperationalError, psycopg.InterfaceError)

    def __init__(self, url: str) -> None:
        self._name = new_application_name()
        try:
            given = conninfo_to_dict(url)
        except psycopg.ProgrammingError:
            raise BadInput("database: is not a valid PostgreSQL URL") from None
        self._options: dict[str, Any] = {**_OPTIONS, **given, "application_name": self._name}
        self.transaction_type = PostgresTransaction
        self.engine = create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            isolation_level="READ COMMITTED",
            pool_size=8,
            max_overflow=16,
            pool_timeout=10,
            pool_pre_ping=True,
            use_native_hstore=False,
            hide_parameters=True,
        )

    @contextmanager
    def snapshot(self, seconds_max: float | None) -> Iterator[Connection]:
        begin = f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; {_SETTINGS}"
        if seconds_max:
            begin += f"; SET LOCAL statement_timeout = {int(seconds_max * 1_000)}"
        with self.engine.connect() as connection:
            connection.exec_driver_sql(begin)
            yield connection

    @contextmanager
    def write(self, background: bool, alone: bool) -> Iterator[Connection]:
        try:
            with taking_over(self._connect, self._name), self.engine.begin() as connection:
                connection.exec_driver_sql(f"{_SETTINGS}; {_DURABLE}")
                if alone:
                    connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
                    connection.exec_driver_sql("SELECT pg_advisory_xact_lock(27300)")
                yield connection
        except (psycopg.Error, DBAPIError) as error:
            if isinstance(getattr(error, "orig", error), psycopg.errors.ReadOnlySqlTransaction):
                raise Unavailable("this node's database is read-only") from error
            raise

    @contextmanager
    def upgrade_lock(self, on_wait: Callable[[], None]) -> Iterator[None]:
        # This transaction only holds the lock. The work is done on other connections.
        with self.engine.connect() as connection:
            run = connection.exec_driver_sql
            run(_LIFT_LIMITS)
            if not run(f"SELECT pg_try_advisory_xact_lock({_UPGRADE_LOCK})").scalar():
                on_wait()
                run(f"SELECT pg_advisory_xact_lock({_UPGRADE_LOCK})")
            yield

    def overwrite_free_space(self, tables: Sequence[Table]) -> None:
        with self._connect() as connection:
            connection.autocommit = True
            # A deleted row is kept for as long as an older transaction could see it.
            (now,) = connection.execute("SELECT txid_current() % 4294967296").fetchall()[0]
            deadline = time.monotonic() + _OLDER_SECONDS_MAX
            while connection.execute(_IS_OLDER, [str(now)]).fetchall():
                if time.monotonic() > deadline:
                    raise Unavailable("a long transaction keeps the old rows in use; run it again")
                time.sleep(0.1)
            # The planner's statistics hold each column's commonest values.
            for name in (*(table.name for table in tables), "pg_statistic"):
                connection.execute(f"VACUUM (FULL, ANALYZE) {name}".encode())

    def _connect(self) -> psycopg.Connection[Any]:
        # No prepared statements: a plan made while a table was empty would scan it when full.
        return psycopg.connect(prepare_threshold=None, client_encoding="utf8", **self._options)


class _Untyped(UserDefinedType[str]):
    """An array that was sent as a text would be parsed again for each row that it is tested on."""

    cache_ok = True


def _type_name(column: ColumnElement[Any]) -> str:
    if isinstance(column.type, Boolean):
        return "boolean"
    return "bigint" if isinstance(column.type, Integer) else "text"


def _array(like: ColumnElement[Any], values: Sequence[Any]) -> ColumnElement[Any]:
    if _type_name(like) == "bigint":
        return cast(literal(_integers(values), _Untyped()), ARRAY(BigInteger))
    return literal(values, ARRAY(Text))


def _integers(values: Sequence[Any]) -> str:
    """An array's text. The driver would take ten times as long to write it."""
    return f"{{{msgspec.json.encode(values).decode()[1:-1]}}}"


class PostgresTransaction(Transaction):
    def one_of(self, column: ColumnElement[Any], values: Iterable[Any]) -> ColumnElement[bool]:
        return column == any_(_array(column, list(values)))

    def table_of(self, like: Columns, rows: Collection[Row]) -> Subquery:
        arrays = [_array(column, [row[n] for row in rows]) for n, column in enumerate(like)]
        names = [f"c{n}" for n in range(len(like))]
        return select(func.unnest(*arrays).table_valued(*names).render_derived()).subquery()

    def next_ids(self, table: Table, count: int) -> Sequence[int]:
        sequence = func.pg_get_serial_sequence(table.name, table.primary_key.columns[0].name)
        numbers = select(func.nextval(sequence)).select_from(func.generate_series(1, count))
        return sorted(self.values(numbers))

    def is_read_only(self) -> bool:
        return bool(self.value(select(func.pg_is_in_recovery())))

    def keep_writers_out(self, tables: Sequence[Table]) -> None:
        names = ", ".join(table.name for table in tables)
        self.connection.exec_driver_sql(f"LOCK {names} IN EXCLUSIVE MODE")

    def lift_limits(self) -> None:
        self.connection.exec_driver_sql(_LIFT_LIMITS)

    def note_bulk_load(self, table: Table, last_id: int | None) -> None:
        if last_id:
            sequence = func.pg_get_serial_sequence(table.name, table.primary_key.columns[0].name)
            self.value(select(func.setval(sequence, last_id)))
        self.connection.exec_driver_sql(f"ANALYZE {table.name}")

    def _write(
        self, table: Table, rows: Sequence[Row], on_conflict: str, key: Sequence[str] = ()
    ) -> int:
        names = ", ".join(table.columns.keys())
        driver: Any = self.connection.connection.driver_connection
        with driver.cursor() as cursor:
            if on_conflict:
                kinds = [_type_name(column) for column in table.columns]
                arrays = ", ".join(f"%{'t' if k == 'bigint' else 'b'}::{k}[]" for k in kinds)
                # The last term keeps rows with one key in the order given: the first one wins.
                cursor.execute(
                    f"INSERT INTO {table.name} ({names}) SELECT {names} FROM unnest({arrays}) "
                    f"WITH ORDINALITY AS given ({names}, given_no) "
                    f"ORDER BY {', '.join(key)}, given_no {on_conflict}",
                    [
                        _integers(values) if kind == "bigint" else list(values)
                        for kind, values in zip(kinds, zip(*rows, strict=True), strict=True)
                    ],
                )
            else:
                with cursor.copy(f"COPY {table.name} ({names}) FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row(row)
            return int(cursor.rowcount)

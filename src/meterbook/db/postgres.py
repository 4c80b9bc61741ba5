"""PostgreSQL: many writers, which take their row locks in key order and so cannot deadlock."""

from collections.abc import Collection, Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    ColumnElement,
    Engine,
    Integer,
    Subquery,
    Table,
    Text,
    create_engine,
    func,
    literal,
    select,
)

from meterbook.db.transaction import Columns, Row, Transaction
from meterbook.errors import BadInput

DRIVER_FAILURES = (psycopg.OperationalError, psycopg.InterfaceError)
_SESSION = (
    # A server tuned to acknowledge before it syncs would lose events that we have acknowledged.
    "SELECT set_config('synchronous_commit', 'on', false)"
    " WHERE current_setting('synchronous_commit') = 'off'",
    "SET lock_timeout = '10s'",
    "SET jit = off",
)


def open_engine(url: str) -> Engine:
    try:
        options: dict[str, Any] = {"connect_timeout": 5, **conninfo_to_dict(url)}
    except psycopg.ProgrammingError:
        raise BadInput("database: is not a valid PostgreSQL URL") from None

    def connect() -> psycopg.Connection[Any]:
        # No prepared statements: a plan made while a table was empty would scan it when full.
        connection = psycopg.connect(
            prepare_threshold=None, autocommit=True, client_encoding="utf8", **options
        )
        connection.execute("; ".join(_SESSION))
        connection.autocommit = False
        return connection

    return create_engine(
        "postgresql+psycopg://",
        creator=connect,
        isolation_level="READ COMMITTED",
        pool_size=8,
        max_overflow=16,
        pool_timeout=10,
        pool_pre_ping=True,
        use_native_hstore=False,
        hide_parameters=True,
    )


def _type_name(column: ColumnElement[Any]) -> str:
    if isinstance(column.type, Boolean):
        return "boolean"
    return "bigint" if isinstance(column.type, Integer) else "text"


class PostgresTransaction(Transaction):
    def table_of(self, like: Columns, rows: Collection[Row]) -> Subquery:
        arrays = [
            literal(
                [row[n] for row in rows],
                ARRAY(BigInteger) if _type_name(column) == "bigint" else ARRAY(Text),
            )
            for n, column in enumerate(like)
        ]
        names = [f"c{n}" for n in range(len(like))]
        return select(func.unnest(*arrays).table_valued(*names).render_derived()).subquery()

    def next_ids(self, table: Table, count: int) -> Sequence[int]:
        sequence = func.pg_get_serial_sequence(table.name, table.primary_key.columns[0].name)
        numbers = select(func.nextval(sequence)).select_from(func.generate_series(1, count))
        return sorted(self.values(numbers))

    def _write(
        self, table: Table, rows: Sequence[Row], on_conflict: str, key: Sequence[str] = ()
    ) -> int:
        names = ", ".join(table.columns.keys())
        driver: Any = self.connection.connection.driver_connection
        with driver.cursor() as cursor:
            if on_conflict:
                arrays = ", ".join(f"%b::{_type_name(column)}[]" for column in table.columns)
                # The last term keeps rows with one key in the order given: the first one wins.
                cursor.execute(
                    f"INSERT INTO {table.name} ({names}) SELECT {names} FROM unnest({arrays}) "
                    f"WITH ORDINALITY AS given ({names}, place) "
                    f"ORDER BY {', '.join(key)}, place {on_conflict}",
                    [list(values) for values in zip(*rows, strict=True)],
                )
            else:
                with cursor.copy(f"COPY {table.name} ({names}) FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row(row)
            return int(cursor.rowcount)

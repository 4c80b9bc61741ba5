"""What a transaction can do. Bulk work is one statement, whatever the number of rows."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Executable,
    Select,
    Subquery,
    Table,
    bindparam,
    tuple_,
)

from meterbook.storage.archive import Archive
from meterbook.storage.dialects.clickhouse import ClickHouse

Row = tuple[Any, ...]
Columns = Sequence[ColumnElement[Any]]


class Transaction(ABC):
    def __init__(
        self, connection: Connection, archive: Archive, clickhouse: ClickHouse | None = None
    ) -> None:
        self.connection = connection
        # Where the files are that the database's rows name.
        self.archive = archive
        # Where the log's older lines are best read, if anywhere. `loaded` is how far, once known.
        self.clickhouse = clickhouse
        self.loaded: Any = None

    @contextmanager
    def trial(self) -> Iterator[None]:
        """What is written in the block is taken back at its end."""
        with self.connection.begin_nested() as savepoint:
            yield
            savepoint.rollback()

    def rows(self, statement: Executable) -> Sequence[Any]:
        return self.connection.execute(statement).all()

    def row(self, statement: Executable) -> Any:
        """The first row, or None."""
        return self.connection.execute(statement).first()

    def value(self, statement: Executable) -> Any:
        return self.connection.execute(statement).scalar()

    def values(self, statement: Executable) -> Sequence[Any]:
        return self.connection.execute(statement).scalars().all()

    def pages(self, statement: Executable, page_size: int = 5_000) -> Iterator[Sequence[Any]]:
        """A long result, in bounded memory."""
        options = {"yield_per": page_size}
        with self.connection.execute(statement, execution_options=options) as result:
            yield from result.partitions(page_size)

    def each(self, statement: Executable) -> Iterator[Any]:
        for page in self.pages(statement):
            yield from page

    def execute(self, statement: Executable) -> int:
        """Return the number of rows changed."""
        return self.connection.execute(statement).rowcount

    def delete(self, table: Table, keys: Sequence[Row], *conditions: ColumnElement[bool]) -> None:
        """Delete those of the rows with these primary keys that meet the conditions."""
        if keys:
            names = table.primary_key.columns.keys()
            by_key = [table.c[name] == bindparam(name) for name in names]
            each = [dict(zip(names, key, strict=True)) for key in keys]
            self.connection.execute(table.delete().where(*by_key, *conditions), each)

    def among(self, columns: Columns, keys: Collection[Row]) -> ColumnElement[bool]:
        """A condition that the columns equal one of any number of keys."""
        keys_table = self.table_of(columns, keys).element
        assert isinstance(keys_table, Select)
        return (columns[0] if len(columns) == 1 else tuple_(*columns)).in_(keys_table)

    def insert(self, table: Table, rows: Sequence[Row]) -> None:
        if rows:
            self._write(table, rows, "")

    def insert_once(self, table: Table, **values: object) -> None:
        """Insert one row, unless its key is there. A column that is not given is null, or zero."""
        row = [values.pop(c.name, None if c.nullable else c.type.python_type()) for c in table.c]
        if values:
            raise KeyError(f"{table.name} has no column {next(iter(values))}")
        self.insert_new(table, [tuple(row)])

    def insert_new(self, table: Table, rows: Sequence[Row], key: Sequence[str] = ()) -> int:
        """Insert the rows whose key is not there yet, and return how many that was.

        Only a clash on the key is passed over. Any other broken constraint raises.
        """
        if not rows:
            return 0
        key = key or table.primary_key.columns.keys()
        return self._write(table, rows, f"ON CONFLICT ({', '.join(key)}) DO NOTHING", key)

    def replace(self, table: Table, rows: Sequence[Row]) -> None:
        """Insert the rows, or overwrite those with the same primary key."""
        changes = [f"{c.name} = excluded.{c.name}" for c in table.columns if not c.primary_key]
        self._upsert(table, rows, changes)

    def accumulate(
        self, table: Table, rows: Sequence[Row], summed: Sequence[str], greatest: Sequence[str] = ()
    ) -> None:
        """Insert the rows, or merge them into those with the same primary key."""
        old = table.name
        changes = [f"{n} = {old}.{n} + excluded.{n}" for n in summed] + [
            f"{n} = CASE WHEN {old}.{n} < excluded.{n} THEN excluded.{n} ELSE {old}.{n} END"
            for n in greatest
        ]
        self._upsert(table, rows, changes)

    def _upsert(self, table: Table, rows: Sequence[Row], changes: list[str]) -> None:
        if rows:
            key = table.primary_key.columns.keys()
            on_conflict = f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {', '.join(changes)}"
            self._write(table, rows, on_conflict, key)

    @abstractmethod
    def one_of(self, column: ColumnElement[Any], values: Iterable[Any]) -> ColumnElement[bool]:
        """A condition that the column equals one of any number of values."""

    @abstractmethod
    def table_of(self, like: Columns, rows: Collection[Row]) -> Subquery:
        """The rows as a table with columns c0, c1..., typed like the given ones."""

    @abstractmethod
    def next_ids(self, table: Table, count: int) -> Sequence[int]:
        """Rising values for a table's serial key, above any that it ever held."""

    def is_read_only(self) -> bool:
        """Whether the database is a replica."""
        return False

    @abstractmethod
    def keep_writers_out(self, tables: Sequence[Table]) -> None:
        """Let no other transaction write to these tables until this one ends."""

    @abstractmethod
    def lift_limits(self) -> None:
        """Let this transaction take as long as it needs, and let its queries scan whole tables."""

    @abstractmethod
    def note_bulk_load(self, table: Table, last_id: int | None) -> None:
        """The table was filled with rows that brought their own ids, up to `last_id` if serial."""

    def release_free_space(self) -> bool:
        """Shrink the database by a bounded amount, and say whether there is more to release."""
        return False

    @abstractmethod
    def _write(
        self, table: Table, rows: Sequence[Row], on_conflict: str, key: Sequence[str] = ()
    ) -> int: ...

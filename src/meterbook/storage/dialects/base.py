"""What `Database` needs from each kind of database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from sqlalchemy import Connection, Engine, Table

from meterbook.storage.transaction import Transaction


class Dialect(ABC):
    engine: Engine
    transaction_type: type[Transaction]
    # Whether a write makes every other write wait, whatever rows it touches.
    has_one_writer: bool
    # The driver's errors that mean that storage failed, and that the work can be tried again.
    failures: tuple[type[Exception], ...]

    @abstractmethod
    def snapshot(self, seconds_max: float | None) -> AbstractContextManager[Connection]:
        """A transaction that reads one state of the database, for at most so long."""

    @abstractmethod
    def write(self, background: bool, alone: bool) -> AbstractContextManager[Connection]:
        """A transaction that commits when the block ends. `Database` explains the options."""

    @abstractmethod
    def upgrade_lock(self, on_wait: Callable[[], None]) -> AbstractContextManager[None]:
        """Waits for as long as another process holds it. A killed holder frees it."""

    @abstractmethod
    def overwrite_free_space(self, tables: Sequence[Table]) -> None: ...

    def release_all_free_space(self) -> None:
        return None

    def copy_as_sqlite(self, path: Path) -> bool:
        """Write one snapshot as a new SQLite file, or return False if there is no direct way."""
        return False

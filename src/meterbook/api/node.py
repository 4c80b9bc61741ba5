"""What the routes of one running node share."""

from dataclasses import dataclass
from typing import Protocol

from meterbook.access.scope import Scope
from meterbook.db.database import Database
from meterbook.projector.storage import Clock
from meterbook.settings import Settings


class PipelineHandle(Protocol):
    started_ms: int

    def wake(self) -> None: ...

    def is_running(self) -> bool: ...


@dataclass
class Node:
    db: Database
    settings: Settings
    clock: Clock
    pipeline: PipelineHandle | None = None


@dataclass(frozen=True)
class Call:
    """One authenticated request."""

    node: Node
    scope: Scope

    @property
    def db(self) -> Database:
        return self.node.db

    @property
    def now_ms(self) -> int:
        return self.node.clock()

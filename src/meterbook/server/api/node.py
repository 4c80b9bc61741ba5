"""What the routes of one running node share."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from meterbook.core.scope import Scope
from meterbook.core.system.settings import Settings
from meterbook.core.times import Clock
from meterbook.storage.database import Database

if TYPE_CHECKING:
    from meterbook.ops.proxies.answering import Prepared

Memory = TypeVar("Memory")


class WorkerHandle(Protocol):
    started_ms: int

    def wake(self) -> None: ...

    def is_running(self) -> bool: ...


@dataclass
class Node:
    db: Database
    settings: Settings
    clock: Clock
    replica: Database | None = None
    workers: dict[str, WorkerHandle] = field(default_factory=dict)
    prepared_budgets: "Prepared" = field(default_factory=dict)
    # Under `meterbook up`: by protocol, the address of the proxy's first such upstream.
    proxy_urls: dict[str, str] = field(default_factory=dict)
    # Under `meterbook up`: by upstream, whether the proxy has the key that issued keys need.
    has_provider_key: dict[str, bool] = field(default_factory=dict)
    _memories: dict[type, Any] = field(default_factory=dict)

    def memory(self, kind: type[Memory]) -> Memory:
        """The node's one of this kind. Made when first used, so that commands need not load it."""
        if kind not in self._memories:
            self._memories.setdefault(kind, kind())
        found: Memory = self._memories[kind]
        return found


@dataclass(frozen=True)
class Context:
    """One authenticated request."""

    node: Node
    scope: Scope
    content_type: str = ""

    @property
    def db(self) -> Database:
        return self.node.db

    @property
    def reader(self) -> Database:
        """The database to read answers from, which may be a replica that lags.

        Tokens are never checked on it, so that a revocation holds at once.
        """
        return self.node.replica or self.node.db

    @property
    def now_ms(self) -> int:
        return self.node.clock()

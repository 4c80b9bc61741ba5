"""What the routes of one running node share."""

from dataclasses import dataclass, field
from typing import Protocol

from meterbook.core.scope import Scope
from meterbook.core.system.settings import Settings
from meterbook.core.times import Clock
from meterbook.ingest.sources.litellm import ChargedResponses
from meterbook.ingest.sources.otel.spans import SpanUsage
from meterbook.ops.proxies.answering import Prepared
from meterbook.storage.database import Database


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
    charged_responses: ChargedResponses = field(default_factory=ChargedResponses)
    prepared_budgets: Prepared = field(default_factory=dict)
    # Under `meterbook up`: by protocol, the address of the proxy's first such upstream.
    proxy_urls: dict[str, str] = field(default_factory=dict)
    span_usage: SpanUsage = field(default_factory=SpanUsage)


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

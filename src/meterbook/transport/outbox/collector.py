"""What an outbox needs from a collector, and how to reach one over HTTP."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import msgspec
from urllib3 import PoolManager

from meterbook.core.errors import BadInput, Unavailable
from meterbook.core.events.batch import Receipt, Rejection
from meterbook.transport.fetching import fetch

_TIMEOUT_SECONDS = 30

# Stores a batch of JSON events, and returns those that it rejects. It raises Unavailable if the
# batch must be sent again, and BatchRefused if sending the same batch again cannot help.
Collector = Callable[[Sequence[bytes]], list[Rejection]]


class BatchRefused(Exception):
    """The collector took none of a batch, and did not say which event is at fault."""


def send(collector: Collector, events: Sequence[bytes]) -> list[Rejection]:
    """Return the rejections. A refused batch is halved until the events at fault are found."""
    try:
        return collector(events)
    except BatchRefused as refusal:
        if len(events) == 1:
            return [Rejection(0, str(refusal))]
    middle = len(events) // 2
    first, second = send(collector, events[:middle]), send(collector, events[middle:])
    return first + [Rejection(middle + each.index, each.message) for each in second]


@dataclass(frozen=True)
class HttpCollector:
    url: str
    token: str = field(repr=False)
    _pool: PoolManager = field(default_factory=PoolManager, compare=False, repr=False)

    def __call__(self, events: Sequence[bytes]) -> list[Rejection]:
        """A wrong token raises Unavailable, so that no event is given up because of it."""
        url = f"{self.url.rstrip('/')}/v1/usage-events:batch"
        headers = {"Authorization": f"Bearer {self.token}"}
        body = b'{"events":[%b]}' % b",".join(events)
        try:
            status, answer = fetch(url, headers, body, _TIMEOUT_SECONDS, self._pool)
        except BadInput as error:
            raise Unavailable(f"{error}; check collector_url and collector_token") from None
        if status in (400, 413):
            raise BatchRefused(f"the collector answered {status}")
        if status != 200:
            hint = "; check collector_token" if status in (401, 403) else ""
            raise Unavailable(f"the collector answered {status}{hint}")
        return _rejections(answer, len(events))


def _rejections(answer: bytes, count: int) -> list[Rejection]:
    try:
        receipt = msgspec.json.decode(answer, type=Receipt)
    except (ValueError, msgspec.DecodeError):
        receipt = Receipt()
    if receipt.accepted + receipt.duplicated + receipt.rejected != count:
        raise Unavailable("the answer was not a collector's receipt; check collector_url")
    named = {error.index: error for error in receipt.errors if 0 <= error.index < count}
    if len(named) < receipt.rejected:
        reason = "the collector rejected some of this event's batch"
        return [Rejection(index, reason) for index in range(count)]
    return list(named.values())

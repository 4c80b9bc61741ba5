"""Bounds the labels that a caller can bring into the books with calls that cost nothing.

An org's statistics keep only so many projects, models, clients and paths apart. Refused and failed
calls are free, so without this one key could use them all up.
"""

from meterbook.core.events.event import UsageEvent
from meterbook.proxy.callers import Caller

OTHER = "(other)"
_FIELDS = ("project", "model", "requested_model", "client", "request_path")
_OWNERS_VALUES_MAX, _PAID_VALUES_MAX = 200, 50_000


class MadeUp:
    def __init__(self) -> None:
        self._paid: set[str | None] = {None, ""}
        self._unpaid: dict[tuple[str, str], set[str]] = {}

    def note_paid(self, event: UsageEvent) -> None:
        if len(self._paid) < _PAID_VALUES_MAX:
            self._paid.update(
                (event.project, event.requested_model, event.client, event.request_path)
            )

    def bound(self, event: UsageEvent, caller: Caller) -> None:
        """Anyone can make up a provider's key, so those callers count as one."""
        who = (caller.key.account_id or caller.key.id) if caller.is_ours else ""
        own = self._unpaid.setdefault((event.org_id, who), set())
        for field in _FIELDS:
            if (value := getattr(event, field)) in self._paid or value in own:
                continue
            if len(own) < _OWNERS_VALUES_MAX:
                own.add(value)
            else:
                setattr(event, field, OTHER)

"""Loads all that deciding some events needs, in a fixed number of statements."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from meterbook.books.ledger.change_set import RequestName
from meterbook.books.prices.price_book import PriceBook
from meterbook.books.projector.calls import Calls
from meterbook.books.projector.decide import Labeller, first_projection
from meterbook.core.errors import Conflict
from meterbook.core.events.event import UsageEvent, source_of, times_of
from meterbook.core.execution import Execution
from meterbook.core.prices.finder import OwnPrice
from meterbook.storage.controls import load_controls
from meterbook.storage.installation import read_installation
from meterbook.storage.log.head import Head
from meterbook.storage.responses import Reply
from meterbook.storage.row import Cause
from meterbook.storage.transaction import Transaction


class Loaded(NamedTuple):
    """What some events, and the stored executions that they may change, depend on."""

    labeller: Labeller
    prices: PriceBook
    calls: Calls

    def first_projection(self, ods_id: int, event: UsageEvent) -> Execution:
        return first_projection(ods_id, event, self.labeller, self.prices)

    def change_each(
        self,
        stored: Iterable[Execution],
        changed: Callable[[Execution], Execution | None],
        cause: Cause,
        reason: str | None = None,
    ) -> None:
        """For an admin. `changed` is given each as the changes before it have left it."""
        try:
            for fact_id in [e.fact_id for e in stored]:
                if new := changed(old := self.calls.latest(fact_id)):
                    self.calls.change(old, new, cause, reason or "")
            self.calls.finish()
        except OverflowError as error:
            raise Conflict(str(error)) from None


def load_for(
    tx: Transaction,
    head: Head,
    new: Sequence[UsageEvent],
    earlier: Sequence[Execution],
    revisions: Sequence[UsageEvent] = (),
    unsaved: Sequence[OwnPrice] = (),
    linked: Sequence[tuple[Execution, str]] = (),
) -> Loaded:
    """Any of the `new` events may make an execution. The `revisions` are of `earlier` ones.

    The `linked` executions are about to get these response ids.
    """
    earlier = list({e.fact_id: e for e in (*earlier, *(e for e, _ in linked))}.values())
    events = [*new, *revisions]
    installation = read_installation(tx)
    controls = load_controls(tx, {(e.org_id, e.virtual_key_id) for e in events if e.virtual_key_id})
    models = {name or "" for e in events for name in (e.model, e.requested_model)}
    models |= {name for e in earlier for name in (e.dimensions.model, e.dimensions.alias)}
    prices = PriceBook(tx, installation, models, [e.card_id for e in earlier], unsaved)
    arriving = [
        (
            RequestName(e.org_id, e.account_id or "", e.virtual_key_id or "", e.request_id),
            times_of(e)[1],
        )
        for e in new
        if e.request_id
    ]
    replies = [Reply(e.org_id, to, e.dimensions.source, e.event_time) for e, to in linked]
    replies += _replies_of(events, earlier)
    calls = Calls(
        tx, head, earlier, arriving, replies, ((e.org_id, e.event_id) for e in new), prices
    )
    return Loaded(Labeller(controls, installation.trusts_unknown_keys), prices, calls)


def _replies_of(events: Sequence[UsageEvent], earlier: Sequence[Execution]) -> Iterator[Reply]:
    """A revision can bring the response's id, while source and time stay those of an earlier event.

    That is not always the first one, which may be refused or undone.
    """
    stored = {(e.org_id, e.event_id): (e.dimensions.source, e.event_time) for e in earlier}
    firsts: dict[tuple[str, str], tuple[str, int]] = {}
    without_id: dict[tuple[str, str], set[tuple[str, int]]] = {}
    revised = {(e.org_id, e.event_id) for e in events if e.revision} | stored.keys()
    for e in events if any(e.response_id for e in events) else ():
        name, own = (e.org_id, e.event_id), (source_of(e), times_of(e)[0])
        if name not in revised:
            if response_id := e.response_id:
                yield Reply(e.org_id, response_id, *own)
            continue
        origins = without_id.pop(name, None) or {
            firsts.setdefault(name, own),
            stored.get(name, own),
        }
        origins.add(own)
        if response_id := e.response_id:
            for origin in origins:
                yield Reply(e.org_id, response_id, *origin)
        else:
            without_id[name] = origins

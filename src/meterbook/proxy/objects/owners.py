"""Finds out who made an object, here or through another proxy, and tells the server of new ones."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from meterbook.core.budgets.policy import OBJECTS_MAX, ObjectNote, ObjectReport
from meterbook.core.errors import Forbidden, MeterbookError, Unavailable
from meterbook.proxy.objects.store import ObjectStore, ProviderObject

# New objects are told together, this often at most.
_TELL_SECONDS = 0.2
_RETRY_SECONDS, _ASK_SECONDS, _ADOPT_SECONDS, _FORGET_SECONDS = 1, 5, 60, 86_400


class Owners:
    def __init__(
        self,
        store: ObjectStore,
        exchange: Callable[[ObjectReport], Awaitable[list[ObjectNote]]],
        follows_server: Callable[[], bool],
    ) -> None:
        """A proxy whose token has never let it follow the server knows only its own objects."""
        self.store, self._exchange, self._follows_server = store, exchange, follows_server
        self._changed, self._is_failing = asyncio.Event(), False
        self._were_unfinished: set[str] = set()
        store.on_change = self._changed.set

    @property
    def is_reachable(self) -> bool:
        return self._follows_server() and not self._is_failing

    async def find(self, org_id: str, names: Collection[str]) -> dict[str, ProviderObject]:
        """Those that are known in the org. Raises Unavailable if the server would have to say."""
        missing = [(org_id, name) for name in names if not self.store.get(name)]
        for first in range(0, len(missing), OBJECTS_MAX):
            try:
                wanted = missing[first : first + OBJECTS_MAX]
                self.store.keep(await self._ask(ObjectReport(wanted=wanted)))
            except Forbidden as error:
                if self._follows_server():
                    raise Unavailable(str(error)) from None
        return self.known(org_id, names)

    def known(self, org_id: str, names: Collection[str]) -> dict[str, ProviderObject]:
        found = {name: self.store.get(name) for name in names}
        return {name: made for name, made in found.items() if made and made.org_id == org_id}

    async def tell_now(self) -> None:
        """So that the caller's next call may go to any proxy. It never fails the call."""
        if self.is_reachable:
            await self._tell()

    async def run(self) -> None:
        adopt_at = forget_at = 0.0
        while True:
            self._changed.clear()
            await self._tell()
            if (now := time.monotonic()) > adopt_at:
                adopt_at = now + _ADOPT_SECONDS
                await self._adopt()
            if now > forget_at:
                forget_at = now + _FORGET_SECONDS
                self.store.forget_old()
            await asyncio.sleep(_RETRY_SECONDS if self._is_failing else _TELL_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _RETRY_SECONDS)

    async def _tell(self) -> None:
        with suppress(MeterbookError):
            while self._follows_server() and (notes := self.store.untold()):
                await self._ask(ObjectReport(told=notes))
                if not self.store.mark_told(notes):
                    break

    async def _adopt(self) -> None:
        with suppress(MeterbookError):
            if self._follows_server():
                notes = await self._ask(ObjectReport(wants_unfinished=True))
                # Work that was unfinished the last time too may have lost its proxy.
                self.store.keep([note for note in notes if note.name in self._were_unfinished])
                self._were_unfinished = {note.name for note in notes}

    async def _ask(self, report: ObjectReport) -> list[ObjectNote]:
        try:
            notes = await asyncio.wait_for(self._exchange(report), _ASK_SECONDS)
        except (TimeoutError, MeterbookError) as error:
            self._is_failing = True
            raise error if isinstance(error, MeterbookError) else Unavailable("no answer") from None
        self._is_failing = False
        return notes

"""Keeps a call on the org's key to the objects that its own account has made."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from meterbook.core.errors import Unavailable
from meterbook.protocols.body import Body
from meterbook.protocols.bounds import Bounds
from meterbook.protocols.objects import objects_named
from meterbook.protocols.protocol import Refusal
from meterbook.proxy import refusals
from meterbook.proxy.objects.fetching import Fetcher
from meterbook.proxy.objects.owners import Owners
from meterbook.proxy.objects.store import ProviderObject, name_of, owner_name
from meterbook.proxy.request import LARGE_BODY_BYTES, RequestInfo
from meterbook.proxy.routing import Target

# Another proxy may have made an object a moment ago, and not told the server yet.
_NEWS_SECONDS = 0.5


class Found(NamedTuple):
    """The upstream that has the objects which a call names; and for a batch, what it can use."""

    target: Target
    batch_bounds: list[Bounds] | None
    key_mark: str


class Guard:
    def __init__(self, owners: Owners, fetcher: Fetcher) -> None:
        self._owners, self._fetcher = owners, fetcher

    async def check(self, info: RequestInfo, targets: list[Target]) -> Found | Refusal:
        """`targets` has the spares too, since one of them may have made a stored response."""
        about = info.address.about
        named = [*filter(None, [about]), *(("file", each) for each in info.fields.files)]
        names = [[name_of(kind, t.provider, its_id) for kind, its_id in named] for t in targets]
        found: dict[str, ProviderObject] = {}
        try:
            found = await self._find(info, names)
        except Unavailable:
            if info.is_guarded:
                return refusals.OWNERS_UNKNOWN
        place = next((n for n, each in enumerate(names) if each[0] in found), 0)
        made = [found.get(name) for name in names[place]]
        for (kind, _), each in zip(named, made, strict=True) if info.is_guarded else ():
            if not (each and each.owner == _owner_of(info)):
                return refusals.not_found(kind)
        # Once its result is deleted, work can no longer be measured.
        if info.method == "DELETE" and made[0] and made[0].begun and info.is_on_orgs_key:
            with suppress(Unavailable):
                await self._owners.find(made[0].org_id, [made[0].begun.event_id])
            if not await self._fetcher.has_ended(made[0].begun.event_id):
                return refusals.NOT_FETCHED
        bounds = made[0].batch_bounds if made[0] and len(made) == 1 else None
        at_maker = (each for each in targets if made[0] and each.upstream.name == made[0].upstream)
        return Found(next(at_maker, targets[place]), bounds, _mark_of(made))

    async def key_behind(self, info: RequestInfo, targets: list[Target], body: Body) -> str:
        """Which key made the objects that a generation's body names. It refuses nothing."""
        is_large = len(body) > LARGE_BODY_BYTES
        named = await asyncio.to_thread(objects_named, body) if is_large else objects_named(body)
        names = [name_of(kind, t.provider, its_id) for t in targets for kind, its_id in named]
        found = self._owners.known(org_id := info.caller.key.org_id, names)
        for seconds in (0, _NEWS_SECONDS):
            if names and not found and self._owners.is_reachable:
                await asyncio.sleep(seconds)
                with suppress(Unavailable):
                    found = await self._owners.find(org_id, names)
        return _mark_of(found.values())

    async def own_among(self, info: RequestInfo, target: Target, ids: list[str]) -> set[str]:
        names = {name_of(info.route.lists, target.provider, each): each for each in ids}
        found = await self._owners.find(info.caller.key.org_id, names)
        return {names[name] for name, made in found.items() if made.owner == _owner_of(info)}

    async def _find(self, info: RequestInfo, names: list[list[str]]) -> dict[str, ProviderObject]:
        """A caller with its own credential does not wait for the server."""
        org_id, every = info.caller.key.org_id, [name for each in names for name in each]
        found = self._owners.known(org_id, every)
        for seconds in (0, _NEWS_SECONDS) if info.is_guarded else [0] * self._owners.is_reachable:
            if any(all(name in found for name in each) for each in names):
                break
            await asyncio.sleep(seconds)
            found = await self._owners.find(org_id, every)
        return found


def _mark_of(objects: Iterable[ProviderObject | None]) -> str:
    return next((each.key_mark for each in objects if each and each.key_mark), "")


def _owner_of(info: RequestInfo) -> str:
    return owner_name(info.caller.owner, info.caller.key.id)

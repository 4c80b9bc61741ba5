"""The order in which a call tries its upstreams and their keys."""

from zlib import crc32

from msgspec.structs import replace

from meterbook.proxy.provider_keys import RESTING_STATUSES
from meterbook.proxy.request import RequestInfo
from meterbook.proxy.routing import Routing, Target

# A later call may use several of these together, which it can only do under one key.
_KEPT_TOGETHER = ("file", "upload", "vector_store", "conversation")


def upstreams_for(routing: Routing, info: RequestInfo, first: Target) -> list[Target]:
    """A spare must take the call for the same route. Only a generation's object is made at one."""
    if not (first.upstream.failover or (info.caller.terms and info.caller.terms.failover)):
        return [first]
    if info.route.lists or info.route.makes not in ("", "response"):
        return [first]
    path, targets = info.rest.partition("?")[0], [first]
    for spare in routing.spares(info.caller, first):
        there = spare.address_of("GET" if info.method == "HEAD" else info.method, path)
        is_same = there.route is info.address.route and there.is_exact == info.address.is_exact
        if is_same and not (info.is_opened and info.route.kind == "closed"):
            targets.append(spare)
    return targets


def with_keys(upstreams: list[Target], info: RequestInfo, mark: str = "") -> list[Target]:
    """One target for each attempt that the call may make.

    `mark` names the key that made an object which the call uses.
    """
    targets: list[Target] = []
    for target in upstreams:
        if target.key or not (ring := target.keyring):
            targets.append(target)
            continue
        if maker := ring.marked(mark):
            keys = [maker]
        elif _may_use_objects(info):
            keys = ring.every()[:1]
        elif info.route.makes in _KEPT_TOGETHER and not info.fields.batch_bounds:
            keys = ring.awake(crc32(info.caller.owner.encode(errors="replace")))
        else:
            keys = ring.awake()
        targets += [replace(target, key=key) for key in keys]
    # One caller's 429 must not shut everyone out, so a call is tried even if all keys rest.
    if not targets and (ring := upstreams[0].keyring):
        return [replace(upstreams[0], key=ring.first_to_wake())]
    return targets


def _may_use_objects(info: RequestInfo) -> bool:
    route = info.route
    is_unknown = route.kind in ("closed", "shared")
    return bool(is_unknown or route.lists or info.address.about or info.fields.files)


def left_after(failed: Target, later: list[Target], status: int = 502) -> list[Target]:
    """Those still worth trying after this answer. Another key is no cure for an outage."""
    if failed.has_several_keys:
        if status in RESTING_STATUSES:
            return later
        later = [each for each in later if each.upstream is not failed.upstream]
    return later if status == 429 or status >= 500 else []

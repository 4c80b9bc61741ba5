"""Divides what is left of a pool among the proxies that spend from it. Pure.

Each proxy has an allowance, and begins a call only while its earlier ones cannot reach that. So it
passes its allowance by less than one call, whatever that call reserved. The server keeps the
allowances within what is left. A proxy's stake is the greater of its allowance and what it uses.
The server raises an allowance only out of what is in no other proxy's stake, and a stake falls only
once that proxy has reported that it keeps to less.
"""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from meterbook.core.budgets.policy import WHOLE, Grant, OrgReport, OrgSpend, Use
from meterbook.core.times import SECOND_MS

# A proxy that is silent for this long, while another is heard, loses its stakes.
SILENT_MS_MAX = 10 * SECOND_MS


class Stake(Struct):
    """What one proxy may be using. It has been heard without a break since `since_ms`.

    Each of `uses` is as it was reported, with the allowance that was then granted if that is more.
    """

    since_ms: int
    seen_ms: int
    share: int = 0
    uses: dict[str, Use] = {}


def present(own: Stake, others: Mapping[str, Stake]) -> dict[str, Stake]:
    """After an outage of the server all have been silent, and each gets time to come back."""
    return {
        name: other
        for name, other in others.items()
        if own.seen_ms - max(other.seen_ms, own.since_ms) < SILENT_MS_MAX
    }


def heard(before: Stake | None, now_ms: int) -> Stake:
    if before is None:
        return Stake(now_ms, now_ms)
    was_away = abs(now_ms - before.seen_ms) > SILENT_MS_MAX // 2
    return replace(before, since_ms=now_ms if was_away else before.since_ms, seen_ms=now_ms)


def divide(
    proxy_id: str,
    own: Stake,
    others: Mapping[str, Stake],
    report: OrgReport,
    figures: OrgSpend | None,
) -> tuple[Stake, Grant]:
    """`figures` has what the books have added since the report's, and all that they hold.

    It is None if that is not known for the same moment as `others`. No allowance then rises.
    """
    count = len(others) + 1
    share = max(0, min(WHOLE // count, WHOLE - sum(other.share for other in others.values())))
    grant, staked = Grant(share), {}
    for pool, use in report.uses.items() if others else ():
        theirs = {name: other.uses[pool] for name, other in others.items() if pool in other.uses}
        uses, left = theirs | {proxy_id: use}, use.left
        if figures:
            left -= figures.micros.get(pool, 0) + figures.held.get(pool, 0)
        if all(not u.is_busy and u.stake <= max(0, left // count) + 1 for u in uses.values()):
            continue  # it goes back to plain shares
        # A proxy that has not reported this pool yet may be using its share of it.
        is_known = figures and all(name in theirs or not o.share for name, o in others.items())
        free = left - sum(each.stake for each in theirs.values()) if is_known else 0
        kept = use.allowance if own.share else 0
        allowance = max(0, min(_fair(proxy_id, uses, left, count), max(kept, free)))
        grant.allowances[pool] = allowance
        staked[pool] = replace(use, allowance=max(allowance, use.allowance))
    grant.watched = sorted(
        {p for other in others.values() for p in other.uses} - report.uses.keys()
    )
    return replace(own, share=max(share, min(report.share, own.share)), uses=staked), grant


def _fair(proxy_id: str, uses: Mapping[str, Use], left: int, count: int) -> int:
    """What a proxy uses, and an even part of the rest. Those with calls waiting get all of that."""
    own, unused = uses[proxy_id], left - sum(use.used for use in uses.values())
    waiting = sorted((use.needs, name) for name, use in uses.items() if use.needs)
    part = -(-unused // (len(waiting) or count))
    if waiting and part < waiting[-1][0] <= unused:  # a batch needs more than an even part
        return own.used + unused * (waiting[-1][1] == proxy_id)
    return own.used + (part if own.needs or not waiting else min(part, 0))

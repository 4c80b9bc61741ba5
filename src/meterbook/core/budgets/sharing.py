"""Divides what is left of a pool among the proxies that spend from it. Pure.

A proxy is given more only out of what no other has claimed. It gives room back in two steps: it is
told to use less, and its claim falls once it has reported that it does.
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from meterbook.core.budgets.policy import WHOLE, Grant, OrgReport, Use
from meterbook.core.times import SECOND_MS

# A proxy that is silent for this long, while another is heard, loses its claims.
SILENT_MS_MAX = 10 * SECOND_MS


class Holding(Struct):
    """What one proxy may be using. It has been heard without a break since `since_ms`."""

    since_ms: int
    seen_ms: int
    share: int = 0
    claims: dict[str, int] = {}
    uses: dict[str, Use] = {}


def present(own: Holding, others: Mapping[str, Holding]) -> dict[str, Holding]:
    """After an outage of the server all have been silent, and each gets time to come back."""
    return {
        name: other
        for name, other in others.items()
        if own.seen_ms - max(other.seen_ms, own.since_ms) < SILENT_MS_MAX
    }


def heard(before: Holding | None, now_ms: int) -> Holding:
    if before is None:
        return Holding(now_ms, now_ms)
    was_away = abs(now_ms - before.seen_ms) > SILENT_MS_MAX // 2
    return replace(before, since_ms=now_ms if was_away else before.since_ms, seen_ms=now_ms)


def divide(
    own: Holding,
    others: Sequence[Holding],
    report: OrgReport,
    newly_spent: Mapping[str, int] | None,
) -> tuple[Holding, Grant]:
    """`newly_spent` is what the books have added since the report's figures.

    It is None if that is not known for the same moment as `others`. Nobody then gets more room.
    """
    count = len(others) + 1
    share = max(0, min(WHOLE // count, WHOLE - sum(other.share for other in others)))
    grant, claims = Grant(share), {}
    for pool, use in report.uses.items() if others else ():
        uses = [use, *(other.uses[pool] for other in others if pool in other.uses)]
        theirs = [other.claims[pool] for other in others if pool in other.claims]
        left = use.left - (newly_spent or {}).get(pool, 0)
        if _is_settled(uses, [use.exposure + use.room, *theirs], left // count):
            continue
        kept = use.room if own.share else 0
        # A proxy that has not reported this pool yet may be using its share of it.
        is_known = newly_spent is not None and all(pool in o.claims or not o.share for o in others)
        free = left - use.exposure - sum(theirs) if is_known else 0
        grant.rooms[pool] = max(0, min(_fair_room(uses, left, count), max(kept, free)))
        claims[pool] = use.exposure + max(kept, grant.rooms[pool])
    grant.watched = sorted({pool for other in others for pool in other.claims} - report.uses.keys())
    held_share = max(share, min(report.share, own.share))
    return replace(
        own, share=held_share, claims=claims, uses={p: report.uses[p] for p in claims}
    ), grant


def _is_settled(uses: Sequence[Use], claims: Sequence[int], even_micros: int) -> bool:
    """Whether the pool can go back to plain shares."""
    return not any(use.is_busy for use in uses) and max(claims) <= max(0, even_micros) + 1


def _fair_room(uses: Sequence[Use], left: int, count: int) -> int:
    """For the first of `uses`. If calls are waiting anywhere, those proxies get all there is."""
    waiting, unused = sum(use.is_waiting for use in uses), left - sum(use.exposure for use in uses)
    return 0 if waiting and not uses[0].is_waiting else -(-unused // (waiting or count))

"""Makes CLIProxyAPI's `request_id` mean one request.

It is 32 random bits, so it repeats by chance, and every turn of a WebSocket has the same.
"""

from collections import OrderedDict
from dataclasses import dataclass

from meterbook.core.times import MINUTE_MS

# Longer than any wait between a failure and its retry.
_PAUSE_MS_MAX = 5 * MINUTE_MS
_IDS_REMEMBERED_MAX = 20_000
_TURNS_REMEMBERED_MAX = 20


@dataclass(slots=True)
class _Request:
    id: str
    start_ms: int
    end_ms: int
    # The start of the attempt that ended this turn, once one has.
    closed_ms: int | None = None


class Requests:
    def __init__(self) -> None:
        self._recent: OrderedDict[tuple[str, str], list[_Request]] = OrderedDict()

    def id_for(
        self, key: str, given: str | None, span: tuple[int, int], ends_a_turn: bool, has_turns: bool
    ) -> str | None:
        if not given:
            return None
        start_ms, end_ms = span
        known = self._recent[key, given] = self._recent.pop((key, given), [])
        if len(self._recent) > _IDS_REMEMBERED_MAX:
            self._recent.popitem(last=False)
        near = [r for r in known if max(start_ms - r.end_ms, r.start_ms - end_ms) <= _PAUSE_MS_MAX]
        if has_turns:
            near = [r for r in near if _is_of_turn(r, start_ms, ends_a_turn)]
        if not near:
            # The first keeps the plain id, so that a retry still joins it after a restart.
            is_plain = not (known or has_turns)
            near = [_Request(given if is_plain else f"{given[:200]}-{start_ms}", *span)]
            known[:] = sorted([*known[-_TURNS_REMEMBERED_MAX:], *near], key=lambda r: r.start_ms)
        request = near[0]
        request.start_ms = min(request.start_ms, start_ms)
        request.end_ms = max(request.end_ms, end_ms)
        if ends_a_turn:
            request.closed_ms = start_ms
        return request.id


def _is_of_turn(turn: _Request, start_ms: int, ends_a_turn: bool) -> bool:
    if turn.closed_ms is None:
        return not ends_a_turn or turn.start_ms <= start_ms
    # If a turn made an image, that is a second successful record with the same start.
    return start_ms == turn.closed_ms if ends_a_turn else start_ms <= turn.closed_ms

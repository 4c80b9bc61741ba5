"""A key's requests and tokens in the last minute, and its calls under way. Pure."""

from collections import deque
from math import ceil

from meterbook.core.budgets.keys import KeyTerms
from meterbook.protocols.protocol import Refusal

_WINDOW_SECONDS = 60


class Pace:
    def __init__(self) -> None:
        self.under_way = 0
        self._began: deque[float] = deque()
        self._used: deque[tuple[float, int]] = deque()
        self._tokens = 0

    def refusal(self, terms: KeyTerms, now: float) -> Refusal | None:
        while self._began and self._began[0] <= now - _WINDOW_SECONDS:
            self._began.popleft()
        while self._used and self._used[0][0] <= now - _WINDOW_SECONDS:
            self._tokens -= self._used.popleft()[1]
        if terms.rpm and len(self._began) >= terms.rpm:
            return _until(self._began[-terms.rpm], now, terms.rpm, "requests", len(self._began))
        if terms.tpm and self._tokens >= terms.tpm:
            left = self._tokens
            last = next(at for at, tokens in self._used if (left := left - tokens) < terms.tpm)
            return _until(last, now, terms.tpm, "tokens", self._tokens)
        return None

    def begin(self, now: float) -> None:
        self.under_way += 1
        self._began.append(now)

    def use(self, tokens: int, now: float) -> None:
        self._tokens += tokens
        self._used.append((now, tokens))


def _until(expiring: float, now: float, limit: int, what: str, used: int) -> Refusal:
    seconds = max(1, ceil(expiring + _WINDOW_SECONDS - now))
    message = (
        f"this key may use {limit:,} {what} a minute, and has used {used:,}; try again in "
        f"{seconds} s"
    )
    return Refusal(429, "rate_limited", message, seconds)

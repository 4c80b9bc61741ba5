"""Each key's requests and tokens in the last minute, and its calls under way, over all workers.

Use is summed by the second, and a second's use counts for a minute from the last of it.
"""

import sqlite3
from collections import Counter
from contextlib import suppress
from math import ceil

from meterbook.core.budgets.keys import KeyTerms
from meterbook.protocols.protocol import Refusal
from meterbook.proxy import refusals

_WINDOW_SECONDS = 60
_UNCHECKED = Refusal(429, "rate_limited", "this key's limits cannot be checked just now", 1)
_ADD = """INSERT INTO used VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    last_at = excluded.last_at,
    requests = requests + excluded.requests,
    tokens = tokens + excluded.tokens"""


class RateLimits:
    def __init__(self, shared: sqlite3.Connection, worker_no: int = 0) -> None:
        self._shared, self._worker_no = shared, worker_no
        # This worker's calls under way, for each key that it has seen with a limit.
        self._own = Counter[str]()
        shared.execute("DELETE FROM under_way WHERE worker_no = ?", [worker_no])

    def begin(self, key_id: str, terms: KeyTerms, now: float, only_ask: bool) -> Refusal | None:
        try:
            with self._shared:
                self._shared.execute("BEGIN IMMEDIATE")
                if (refusal := self._refusal(key_id, terms, now)) or only_ask:
                    return refusal
                self._shared.execute(_ADD, (key_id, int(now), now, 1, 0))
                self._publish(key_id, self._own[key_id] + 1)
        except sqlite3.Error:
            return _UNCHECKED
        self._own[key_id] += 1
        return None

    def end(self, key_id: str) -> None:
        self._own[key_id] -= 1
        with suppress(sqlite3.Error):
            self._publish(key_id, self._own[key_id])

    def use(self, key_id: str, tokens: int, now: float) -> None:
        with suppress(sqlite3.Error):
            self._shared.execute(_ADD, (key_id, int(now), now, 0, min(tokens, 2**50)))

    def is_limited(self, key_id: str) -> bool:
        return key_id in self._own

    def _publish(self, key_id: str, calls: int) -> None:
        row = (key_id, self._worker_no, calls)
        self._shared.execute("REPLACE INTO under_way VALUES (?, ?, ?)", row)

    def _refusal(self, key_id: str, terms: KeyTerms, now: float) -> Refusal | None:
        ask = self._shared.execute
        ask("DELETE FROM used WHERE key_id = ? AND last_at <= ?", (key_id, now - _WINDOW_SECONDS))
        for what, limit in (("requests", terms.rpm), ("tokens", terms.tpm)):
            of_key = f"SELECT last_at, {what} FROM used WHERE key_id = ? ORDER BY second"
            used = ask(of_key, [key_id]).fetchall() if limit else []
            if limit and (total := sum(amount for _, amount in used)) >= limit:
                left = total
                last = next(at for at, amount in used if (left := left - amount) < limit)
                return _until(last, now, limit, what, total)
        if terms.max_parallel:
            of_others = "SELECT total(calls) FROM under_way WHERE key_id = ? AND worker_no <> ?"
            (others,) = ask(of_others, (key_id, self._worker_no)).fetchone()
            if others + self._own[key_id] >= terms.max_parallel:
                return refusals.too_many_at_once(terms.max_parallel)
        return None


def _until(expiring: float, now: float, limit: int, what: str, used: int) -> Refusal:
    seconds = max(1, ceil(expiring + _WINDOW_SECONDS - now))
    message = (
        f"this key may use {limit:,} {what} a minute, and has used {used:,}; try again in "
        f"{seconds} s"
    )
    return Refusal(429, "rate_limited", message, seconds)

"""Counts the calls to one upstream, for `/metrics`."""

from bisect import bisect_left

from msgspec import Struct, field

BUCKET_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
# Every kind has its series from the start, or Prometheus would miss its first rise.
ERROR_KINDS = ("auth", "rate_limit", "request", "server", "connection")
_KIND_OF_STATUS = {401: "auth", 403: "auth", 429: "rate_limit"}


class Tally(Struct):
    # The attempts that took up to each of BUCKET_SECONDS, and longer.
    counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKET_SECONDS) + 1))
    seconds: float = 0
    errors: dict[str, int] = field(default_factory=lambda: dict.fromkeys(ERROR_KINDS, 0))
    refusals: int = 0

    def add(self, status: str, http_status: int | None, has_reply: bool, seconds: float) -> None:
        if status == "rejected":
            self.refusals += 1
            return
        self.counts[bisect_left(BUCKET_SECONDS, seconds)] += 1
        self.seconds += seconds
        if status == "error":
            usual = "request" if 300 <= (http_status or 0) < 500 else "server"
            kind = _KIND_OF_STATUS.get(http_status or 0, usual) if has_reply else "connection"
            self.errors[kind] += 1

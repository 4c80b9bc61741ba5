"""What is known of one attempt at an upstream."""

import random
import time
from collections.abc import Callable, Mapping

from msgspec import Struct, field

from meterbook.core.times import now_ms
from meterbook.proxy.request import RequestInfo
from meterbook.proxy.routing import Target
from meterbook.proxy.tap import Tap


class Attempt(Struct, eq=False):
    info: RequestInfo
    target: Target
    request_id: str
    number: int
    started_ms: int = field(default_factory=now_ms)
    started_at: float = field(default_factory=time.monotonic)
    http_status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    # None until the reply's headers have come.
    tap: Tap | None = None
    # How often the attempt has been reported so far.
    revision: int = 0
    # The model of the first report that had usage. No revision can change an execution's model.
    reported_model: str = ""
    # The upstream did not take the call on, so it cannot bill for it.
    is_refused: bool = False
    # If a budget has reserved for it: gives what it holds, were it to end as it stands.
    hold_micros: "Callable[[Attempt], int] | None" = None
    # The object that it has made, once its owner has been noted.
    made_id: str = ""

    @property
    def has_final_usage(self) -> bool:
        return self.tap is not None and self.tap.reader.is_final

    @property
    def is_answered(self) -> bool:
        return self.tap is not None and (self.tap.reader.is_final or self.tap.reader.is_answered)

    @property
    def has_news(self) -> bool:
        """Whether the reply has brought results or a new object, which are still to be noted."""
        if self.tap is None:
            return False
        reader = self.tap.reader
        return bool(reader.results or (self.info.route.makes and reader.made_id != self.made_id))

    def note_head(self, status: int, headers: Mapping[str, str]) -> None:
        self.http_status, self.headers, self.is_refused = status, headers, status >= 300
        self.target.note_answer(status, headers)
        if (plan := self.info.caller.plan) and self.info.route.generates:
            plan.note(status, headers)

    def ending(self) -> tuple[str, str]:
        """The status and the error code of an attempt whose reply has ended by itself."""
        if self.tap is None or (self.http_status or 0) >= 300 or self.tap.reader.error_code:
            return "error", ""
        if self.info.route.generates and not self.tap.is_whole:
            return "error", "incomplete_stream"
        return "success", ""


def new_request_id() -> str:
    """Ids that rise with time are stored side by side, which spares the collector many writes."""
    return f"{now_ms():012x}{random.getrandbits(80):020x}"

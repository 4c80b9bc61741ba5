"""What is known of one attempt at an upstream."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from meterbook.core.times import now_ms
from meterbook.proxy.request import RequestInfo
from meterbook.proxy.routing import Target
from meterbook.proxy.tap import Tap


@dataclass(slots=True)
class Attempt:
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

    @property
    def has_final_usage(self) -> bool:
        return self.tap is not None and self.tap.reader.is_final

    def ending(self) -> tuple[str, str]:
        """The status and the error code of an attempt whose reply has ended by itself."""
        if self.tap is None or (self.http_status or 0) >= 300 or self.tap.reader.error_code:
            return "error", ""
        if self.info.route.generates and not self.tap.is_whole:
            return "error", "incomplete_stream"
        return "success", ""


def new_request_id() -> str:
    """Ids that rise with time are stored side by side, which spares the collector many writes."""
    return f"{now_ms():012x}{secrets.token_hex(10)}"

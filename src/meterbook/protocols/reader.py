"""What the readers of all protocols' replies have in common."""

import re
from typing import Any, NamedTuple

from msgspec import Struct

from meterbook.core.events.outcome import precise_error_code
from meterbook.protocols.lenient import at, lenient_decoder, name_in
from meterbook.protocols.sse import EventSplitter
from meterbook.protocols.usage import ReportedUsage

_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)


class Job(NamedTuple):
    """Work that the provider stores under an id, so that later calls can fetch its result."""

    id: str
    # The reply says that the work runs on after the call that began it.
    is_background: bool
    # The event's `request_status` once the work has ended. Until then it is empty.
    ending: str


class _Failure(Struct):
    error: Any = None


_decode_failure = lenient_decoder(_Failure)


class Reader:
    """Takes the JSON documents of one reply in order, and remembers what metering needs.

    A plain reply is one document, and a stream has one in each event. This base class reads only
    an error's code, and serves the routes whose usage we cannot read.
    """

    # Whether a plain reply must be kept to its end. An error's code is near the start.
    needs_whole_body = False

    def __init__(self) -> None:
        self.model = ""
        self.tier = ""
        self.usage: ReportedUsage | None = None
        self.job: Job | None = None
        self.error_code = ""
        self.has_output = False
        # Whether the reply has said all that it will about its usage.
        self.is_final = False

    def splitter_for(self, content_type: str) -> EventSplitter | None:
        """What cuts a reply of this type into events, or None if the reply is one document."""
        return EventSplitter() if "event-stream" in content_type else None

    def read(self, document: bytes) -> bool:
        """Read one document. Return whether it holds the usage and nothing else."""
        if failure := _decode_failure(document):
            self.note_error(failure.error)
        return False

    def can_skip(self, event: bytes) -> bool:
        """Whether a quick search shows that an event has nothing new, and need not be decoded."""
        return False

    def read_incomplete(self, body: bytes) -> None:
        """Take what can be had from a plain reply that was cut short."""

    def may_end_here(self, is_framed: bool) -> bool:
        """Whether a stream that ends here is whole.

        `is_framed` says that HTTP marked the end, which shows that the upstream meant it.
        """
        return self.is_final

    def note(self, model: object, tier: object) -> None:
        if model and model != self.model:
            self.model = name_in(model) or self.model
        if tier:
            self.tier = name_in(tier) or self.tier

    def note_usage(self, usage: ReportedUsage) -> None:
        self.usage = usage
        self.note(usage.model, usage.tier)

    def note_error(self, error: object) -> None:
        """Keep only the error's code, because its message can quote the prompt or the reply."""
        if error:
            words = [at(error, name) for name in ("code", "status", "type")]
            codes = [word for word in words if isinstance(word, str) and _CODE.fullmatch(word)]
            self.error_code = precise_error_code(codes[0] if codes else "error", str(error))

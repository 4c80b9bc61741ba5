"""What the readers of all protocols' replies have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from meterbook.core.events.outcome import precise_error_code
from meterbook.protocols.bounds import hides_reasoning
from meterbook.protocols.lenient import at, lenient_decoder, name_in
from meterbook.protocols.request import RequestFields
from meterbook.protocols.splitting import EventSplitter, Splitter
from meterbook.protocols.usage import ReportedUsage

_NO_FIELDS = RequestFields()
_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)


class Job(NamedTuple):
    """Work that the provider stores under an id, so that later calls can fetch its result."""

    id: str
    # The reply says that the work runs on after the call that began it.
    is_background: bool
    # The event's `request_status` once the work has ended. Until then it is empty.
    ending: str
    # For a batch: the ids under which its results are fetched. The first has all that is billed.
    files: tuple[str, ...] = ()


class Result(NamedTuple):
    """One line of a batch's results."""

    # The caller's own name for it, which is unique in the batch.
    name: str
    status: str
    reader: "Reader"
    http_status: int | None = None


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

    # For a file of a batch's results: the endpoint under which they are reported.
    results_path = ""
    # The id of the object that the reply describes.
    made_id = ""
    # Whether the answer itself seems complete, so that only its usage is still to come.
    is_answered = False

    def __init__(self, request: RequestFields = _NO_FIELDS) -> None:
        self.request = request
        self.response_id = ""
        self.model = ""
        self.tier = ""
        self.usage: ReportedUsage | None = None
        self.job: Job | None = None
        # The batches that the reply describes, and the results that have not been taken yet.
        self.batches: list[Job] = []
        self.results: list[Result] = []
        self.error_code = ""
        self.has_output = False
        # Whether the reply has said all that it will about its usage.
        self.is_final = False

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        """Read the head of the reply."""

    def splitter_for(self, content_type: str) -> Splitter | None:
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

    def output_shown(self, text_bytes: int, all_bytes: int) -> int | None:
        """The most output tokens that a whole reply of this size can be billed for, if it tells."""
        return None if hides_reasoning(self.model or self.request.model) else text_bytes + 16

    def note(self, model: object, tier: object, response_id: object = None) -> None:
        if response_id and not self.response_id:
            self.response_id = name_in(response_id)
        if model and model != self.model:
            self.model = name_in(model) or self.model
        if tier:
            self.tier = name_in(tier) or self.tier

    def note_usage(self, usage: ReportedUsage) -> None:
        """Some servers end a stream with a usage object of zeros, which restates nothing."""
        if not (self.usage and usage.is_empty):
            self.usage = usage
        self.note(usage.model, usage.tier)

    def note_error(self, error: object) -> None:
        """Keep only the error's code, because its message can quote the prompt or the reply."""
        if error:
            words = [at(error, name) for name in ("code", "status", "type")]
            codes = [word for word in words if isinstance(word, str) and _CODE.fullmatch(word)]
            self.error_code = precise_error_code(codes[0] if codes else "error", str(error))


class Sent(NamedTuple):
    """What a client's message on a WebSocket does."""

    # It asks for a reply. If the reply can be told from others, this is its reader.
    asks: bool = False
    reader: Reader | None = None
    # The provider may begin a reply by itself because of it.
    may_prompt: bool = False
    # The models that it puts to use, beside the one that a reply is asked of.
    models: tuple[str, ...] = ()


class Session(ABC):
    """Takes the messages of one WebSocket, and gives each of its replies a reader.

    `read_received` returns the reader of the reply that the message belongs to, if there is one. A
    reply is over once its reader has a `job` with an ending.
    """

    def __init__(self, model: str) -> None:
        """`model` is the one that the socket's address names."""
        self.model = model

    @property
    def request(self) -> RequestFields:
        """For a reply that the provider begins by itself."""
        return RequestFields(self.model)

    def declines(self, message: bytes) -> bool:
        """Whether the provider says that a reply which was asked for will not begin."""
        return False

    @abstractmethod
    def read_sent(self, message: bytes) -> Sent: ...

    @abstractmethod
    def read_received(self, message: bytes) -> Reader | None: ...

"""Realtime, and Responses over a WebSocket. Each response is a request of its own."""

from collections import deque
from typing import Any

from msgspec import Raw, Struct

from meterbook.protocols.bounds import generation
from meterbook.protocols.lenient import NULL, at, lenient_decoder, name_in
from meterbook.protocols.openai.responses import ENDINGS, ResponsesReader, read_responses_request
from meterbook.protocols.openai.usage import parse_usage
from meterbook.protocols.reader import Job, Reader, Sent, Session
from meterbook.protocols.request import RequestFields

WORST_REALTIME = generation("response.max_output_tokens", kept_tokens=131_072)
_TRANSCRIBED = "conversation.item.input_audio_transcription.completed"


class _Message(Struct):
    type: Any = None
    model: Any = None
    stream_id: Any = None
    response_id: Any = None
    response: Raw = NULL
    session: Any = None
    usage: Any = None


class _Response(Struct):
    id: Any = None
    model: Any = None
    status: Any = None
    status_details: Any = None
    usage: Any = None


_decode_message, _decode_response = lenient_decoder(_Message), lenient_decoder(_Response)


class ResponsesSession(Session):
    """The responses of one `stream_id` run one after another, in the order they were asked for."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._waiting: dict[str, deque[Reader]] = {}
        self._last_request = RequestFields(model)

    @property
    def request(self) -> RequestFields:
        return self._last_request

    def read_sent(self, message: bytes) -> Sent:
        sent = _decode_message(message) or _Message()
        if sent.type != "response.create":
            return Sent(may_prompt=sent.type != "response.cancel", models=_models_in(sent))
        self._last_request = read_responses_request(message)
        reader = ResponsesReader(self._last_request)
        self._waiting.setdefault(name_in(sent.stream_id), deque()).append(reader)
        return Sent(asks=True, reader=reader, models=_models_in(sent))

    def read_received(self, message: bytes) -> Reader | None:
        event = _decode_message(message) or _Message()
        stream = name_in(event.stream_id)
        if stream not in self._waiting:
            if event.response is NULL:
                return None
            # The server has begun a response by itself, as it does when one is steered.
            self._waiting[stream] = deque([ResponsesReader(self._last_request)])
        waiting = self._waiting[stream]
        reader = waiting[0]
        reader.read(message)
        if event.type == "error":
            reader.job = Job("", False, "error")
        if reader.job and reader.job.ending:
            waiting.popleft()
            if not waiting:
                del self._waiting[stream]
        return reader


class RealtimeSession(Session):
    """The transcription of the user's speech is billed apart, and by another model."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._open: dict[str, Reader] = {}
        self._asked_for, self._transcriber = RequestFields(model), ""

    @property
    def request(self) -> RequestFields:
        return RequestFields(self._asked_for.model or self._transcriber or self.model)

    def read_sent(self, message: bytes) -> Sent:
        sent = _decode_message(message) or _Message()
        self._transcriber = _transcriber_in(sent.session) or self._transcriber
        may_prompt = sent.type in ("input_audio_buffer.append", "input_audio_buffer.commit")
        return Sent(sent.type == "response.create", None, may_prompt, _models_in(sent))

    def read_received(self, message: bytes) -> Reader | None:
        event = _decode_message(message) or _Message()
        kind = name_in(event.type)
        if isinstance(event.session, dict):
            self._read_session(event.session)
        elif kind == _TRANSCRIBED and isinstance(event.usage, dict):
            return _ended(Reader(RequestFields(self._transcriber)), event.usage, "success")
        elif kind in ("response.created", "response.done"):
            response = _decode_response(event.response) or _Response()
            reader = self._open.setdefault(name_in(response.id), Reader(self.request))
            reader.note(self.model, None, response.id)
            if kind == "response.done":
                del self._open[name_in(response.id)]
                reader.note_error(at(response.status_details, "error"))
                ending = ENDINGS.get(name_in(response.status), "success")
                _ended(reader, response.usage or event.usage, ending)
            return reader
        elif kind.endswith(".delta") and (running := self._open.get(name_in(event.response_id))):
            running.has_output = True
            return running
        return None

    def declines(self, message: bytes) -> bool:
        return name_in((_decode_message(message) or _Message()).type) == "error"

    def _read_session(self, session: dict[str, Any]) -> None:
        self.model = name_in(session.get("model")) or self.model
        self._transcriber = _transcriber_in(session) or self._transcriber


def _transcriber_in(session: object) -> str:
    settings = at(session, "audio", "input", "transcription")
    return name_in(at(settings or at(session, "input_audio_transcription"), "model"))


def _models_in(sent: _Message) -> tuple[str, ...]:
    inner = (_decode_response(sent.response) or _Response()).model
    named = map(name_in, (sent.model, inner, at(sent.session, "model")))
    return tuple(filter(None, (*named, _transcriber_in(sent.session))))


def _ended(reader: Reader, usage: object, ending: str) -> Reader:
    if isinstance(usage, dict):
        reader.note_usage(parse_usage(usage))
    reader.job, reader.is_final = Job("", False, ending), True
    return reader

"""Images, transcription, speech, and other replies that have one usage object and little else."""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import replace

from meterbook.protocols.body import Body
from meterbook.protocols.bounds import wav_seconds
from meterbook.protocols.counts import as_number
from meterbook.protocols.lenient import NULL, at, lenient_decoder, name_in
from meterbook.protocols.openai.usage import parse_usage
from meterbook.protocols.reader import Reader
from meterbook.protocols.request import RequestFields, read_model
from meterbook.protocols.usage import ReportedUsage


class _Reply(Struct):
    """A reply, or an event of its stream."""

    type: Any = None
    model: Any = None
    error: Any = None
    usage: Any = None
    svg_usage: Any = None
    data: Raw = NULL
    duration: Any = None
    # Where Mistral's OCR, Cohere and Cloudflare have their usage.
    usage_info: Any = None
    meta: Any = None
    delta: Any = None
    result: Any = None


class _Speech(Struct):
    model: Any = None
    input: Any = None


_decode_reply, _decode_list = lenient_decoder(_Reply), lenient_decoder(list[Raw])
_decode_speech = lenient_decoder(_Speech)


class UsageReader(Reader):
    """In a stream, the event with the usage is the last."""

    needs_whole_body = True

    def read(self, document: bytes) -> bool:
        if reply := _decode_reply(document):
            self.note(reply.model, None)
            self.note_error(reply.error)
            if usage := self._usage_of(reply):
                self.note_usage(usage)
                self.is_final = True
        return False

    def _usage_of(self, reply: _Reply) -> ReportedUsage | None:
        usage = reply.usage or reply.usage_info or at(reply.meta, "billed_units")
        usage = usage or at(reply.delta, "usage") or at(reply.result, "usage")
        usage = at(usage, "billed_units") or usage
        return parse_usage(usage) if isinstance(usage, dict) else None


class ImageReader(UsageReader):
    def output_shown(self, text_bytes: int, all_bytes: int) -> None:
        return None

    def _usage_of(self, reply: _Reply) -> ReportedUsage | None:
        usage = parse_image_usage(reply.usage)
        if isinstance(reply.svg_usage, dict):  # a text model has drawn it
            drawing = usage.other_passes["svg"] = parse_usage(reply.svg_usage)
            drawing.model = name_in(reply.svg_usage.get("model"))
            if not usage.has_tokens:
                return drawing
        if not usage.has_tokens and (images := _decode_list(reply.data)):
            usage.units["images"] = len(images)
        return None if usage.is_empty else usage


def parse_image_usage(given: object) -> ReportedUsage:
    usage = parse_usage(given if isinstance(given, dict) else {})
    if usage.output_tokens and not at(given, "output_tokens_details"):
        usage.units["output_image_tokens"] = usage.output_tokens
    return usage


class TranscriptReader(UsageReader):
    """A transcript as text or subtitles has no usage, but the request may show its length."""

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        if status == 200 and self.request.quantity and not _bills_tokens(self.request):
            self.note_usage(ReportedUsage.of_units(input_audio_seconds=self.request.quantity))

    def output_shown(self, text_bytes: int, all_bytes: int) -> int:
        return all_bytes + 16

    def _usage_of(self, reply: _Reply) -> ReportedUsage | None:
        if (usage := super()._usage_of(reply)) is None and (seconds := as_number(reply.duration)):
            return ReportedUsage.of_units(input_audio_seconds=seconds)
        return usage


class SpeechReader(UsageReader):
    """OpenAI's `gpt-` voices bill tokens, which only a stream of events reports."""

    needs_whole_body = False

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        if status == 200 and not _bills_tokens(self.request):
            self.note_usage(ReportedUsage.of_units(input_characters=self.request.quantity))
            self.is_final = "event-stream" not in headers.get("content-type", "")

    def output_shown(self, text_bytes: int, all_bytes: int) -> int:
        """A second is about 21 tokens: at least 2,500 bytes, or usually 15 characters."""
        return 200 + max(all_bytes // 100, 2 * self.request.quantity)


def read_transcript_request(body: Body) -> RequestFields:
    return replace(read_model(body), quantity=wav_seconds(body))


def _bills_tokens(request: RequestFields) -> bool:
    return request.model.rpartition("/")[2].startswith("gpt-")


def read_speech_request(body: Body) -> RequestFields:
    request = _decode_speech(body) or _Speech()
    characters = len(request.input) if isinstance(request.input, str) else 0
    return RequestFields(name_in(request.model), quantity=characters)

"""The Responses API, and the fees of its built-in tools."""

from collections import Counter
from typing import Any

from msgspec import Raw, Struct

from meterbook.core.units import WEB_SEARCHES
from meterbook.protocols.bounds import generation
from meterbook.protocols.counts import Counts
from meterbook.protocols.lenient import NULL, Json, at, lenient_decoder, name_in
from meterbook.protocols.openai.media import parse_image_usage
from meterbook.protocols.openai.usage import parse_usage
from meterbook.protocols.reader import Job, Reader
from meterbook.protocols.request import RequestFields
from meterbook.protocols.usage import ReportedUsage

# A response's last status, and the `request_status` that it means.
ENDINGS = {
    "completed": "success",
    "incomplete": "success",
    "failed": "error",
    "cancelled": "canceled",
}
WORST_RESPONSE = generation("max_output_tokens")
# The unit of which each such item of the output is one.
_FEES = {"file_search_call": "storage_searches", "code_interpreter_call": "code_executions"}
_TOOL_USAGE = {"web_search.num_requests": WEB_SEARCHES, "image_gen": ""}
# The image tool's usage does not name its model, and a request need not either.
_USUAL_IMAGE_MODEL = "gpt-image-2"


class _Request(Struct):
    model: Any = None
    service_tier: Any = None
    background: Any = None
    background_options: Any = None
    generate: Any = None
    store: Any = None


_decode_request = lenient_decoder(_Request)


def read_responses_request(body: Json) -> RequestFields:
    request = _decode_request(body) or _Request()
    window = name_in(at(request.background_options, "completion_window"))[:16]
    return RequestFields(
        name_in(request.model),
        name_in(request.service_tier),
        is_background=request.background is True,
        is_warm_up=request.generate is False,
        is_unstored=request.store is False,
        price_context=() if window in ("", "soonest") else (("completion_window", window),),
    )


class _Response(Struct):
    """A response, or an event of its stream."""

    type: Any = None
    response: Raw = NULL
    code: Any = None
    id: Any = None
    status: Any = None
    background: Any = None
    model: Any = None
    service_tier: Any = None
    usage: Any = None
    tool_usage: Any = None
    error: Any = None
    output: Raw = NULL
    tools: Raw = NULL
    background_options: Any = None


class _Item(Struct):
    type: Any = None
    action: Any = None
    model: Any = None
    status: Any = None


_decode_response = lenient_decoder(_Response)
_decode_items = lenient_decoder(list[_Item])


class ResponsesReader(Reader):
    """Some events of a stream hold the whole response as it then stands. The last one wins."""

    needs_whole_body = True

    def read(self, document: bytes) -> bool:
        event = _decode_response(document)
        if event is None:
            return False
        kind = name_in(event.type)
        self.has_output = self.has_output or kind.endswith(".delta")
        self.is_answered = kind.endswith(".done")
        if kind == "error":
            self.note_error(event.error or {"code": event.code})
        elif response := _decode_response(event.response):
            self._read_response(response, kind.removeprefix("response."))
        elif not kind:
            self._read_response(event, "")
        return False

    def _read_response(self, response: _Response, kind: str) -> None:
        self.note(response.model, response.service_tier, response.id)
        self.note_error(response.error)
        status, known = name_in(response.status) or kind, self.job or Job("", False, "")
        self.job = Job(
            name_in(response.id) or known.id,
            known.is_background or response.background is True,
            ENDINGS.get(status, ""),
        )
        self.made_id = self.job.id
        self.is_final = self.is_final or status in ENDINGS or kind in ENDINGS
        if status == "failed" and not self.error_code:
            self.error_code = "failed"
        if isinstance(response.usage, dict):
            usage = parse_usage(response.usage)
            _add_tools(usage, response)
            window = name_in(at(response.background_options, "completion_window"))[:16]
            if window not in ("", "soonest"):
                usage.price_context["completion_window"] = window
            self.note_usage(usage)


def _add_tools(usage: ReportedUsage, response: _Response) -> None:
    output = _decode_items(response.output) or []
    stated = Counts(response.tool_usage, _TOOL_USAGE)
    usage.unknown += [f"tool_usage.{name}"[:100] for name in stated.unknown]
    if at(response.tool_usage, "web_search", "num_requests") is not None:
        usage.web_search_requests = int(stated[WEB_SEARCHES])
    # Opening or reading a page is also a `web_search_call`, but is not charged as a search.
    elif searches := sum(
        item.type == "web_search_call" and at(item.action, "type") in (None, "search")
        for item in output
    ):
        usage.web_search_requests = searches
    done = [name_in(item.type) for item in output if item.status != "failed"]
    usage.units = dict(Counter(_FEES[kind] for kind in done if kind in _FEES)) | usage.units

    image = parse_image_usage(at(response.tool_usage, "image_gen"))
    if image.has_tokens:
        named = (*output, *(_decode_items(response.tools) or ()))
        models = [name_in(i.model) for i in named if name_in(i.type).startswith("image_generation")]
        image.model = next(filter(None, models), _USUAL_IMAGE_MODEL)
        if not any(models):
            image.add_doubt("assumed_model", image.model)
        usage.other_passes["image"] = image
    elif images := done.count("image_generation_call"):
        usage.units["images"] = images


def billed_tier(asked_for: str, replied: str) -> str:
    """For Codex's own backend, which says `default` even when it serves and bills `priority`."""
    is_unsaid = replied in ("", "auto", "default")
    return "priority" if is_unsaid and asked_for in ("priority", "fast") else replied

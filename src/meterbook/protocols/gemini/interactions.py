"""The Interactions API."""

import re
from typing import Any

from msgspec import Raw, Struct

from meterbook.protocols.body import Body
from meterbook.protocols.gemini.usage import add_searches, parse_usage
from meterbook.protocols.lenient import NULL, items, lenient_decoder, name_in
from meterbook.protocols.reader import Job, Reader
from meterbook.protocols.request import RequestFields

_RUNNING = ("", "queued", "in_progress")
_BAD_ENDINGS = {"failed": "error", "cancelled": "canceled"}
_OTHER_TOOL = re.compile(rb'"type"\s*:\s*"(?:url_context|code_execution|file_search|google_maps)_')


class _Interaction(Struct):
    """A request for an interaction, the interaction, or an event of its stream."""

    event_type: Any = None
    interaction: Raw = NULL
    id: Any = None
    status: Any = None
    model: Any = None
    agent: Any = None
    background: Any = None
    store: Any = None
    service_tier: Any = None
    usage: Any = None
    error: Any = None
    errors: Any = None


_decode = lenient_decoder(_Interaction)


def read_interaction_request(body: Body) -> RequestFields:
    request = _decode(body) or _Interaction()
    model = name_in(request.model or request.agent)
    is_background, is_unstored = request.background is True, request.store is False
    return RequestFields(model, is_background=is_background, is_unstored=is_unstored)


class InteractionReader(Reader):
    needs_whole_body = True
    _has_other_tools = False

    def read(self, document: bytes) -> bool:
        if (event := _decode(document)) is None:
            return False
        kind, found = name_in(event.event_type), _decode(event.interaction) or event
        self.has_output = self.has_output or kind.endswith(".delta")
        self.is_answered = kind.endswith(".stop")
        self._has_other_tools = self._has_other_tools or bool(_OTHER_TOOL.search(document))
        self.note_error(found.error)
        self.note(found.model or found.agent, found.service_tier, found.id)
        if isinstance(found.usage, dict):
            usage = parse_usage(found.usage)
            add_searches(
                usage,
                self.model or self.request.model,
                usage.web_search_requests,
                self._has_other_tools,
            )
            self.note_usage(usage)
        if found is not event or not kind:
            status = name_in(found.status) or "completed" * ("complete" in kind)
            ending = "" if status in _RUNNING else _BAD_ENDINGS.get(status, "success")
            self.job = Job(self.response_id, found.background is True, ending)
            self.is_final, self.made_id = self.is_final or bool(ending), self.response_id
            if ending == "error":
                self.note_error(next(iter(items(found.errors)), {"code": "failed"}))
        return False

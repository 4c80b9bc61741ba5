"""Qwen Code notes each reply for its own statistics, and a reply in the chat a second time."""

from collections.abc import Iterator

from msgspec import Raw, Struct, field

from meterbook.core.tags import AGENT_TAG
from meterbook.ingest.sources.coding_tools.logged_call import LoggedCall, Reader, logged_event
from meterbook.ingest.sources.fields import Tokens, derived_id, name, reader_of
from meterbook.protocols.usage import ReportedUsage

_UNMATCHED_MAX = 16


class _Metadata(Struct, rename="camel"):
    prompt_token_count: Tokens = 0
    candidates_token_count: Tokens = 0
    cached_content_token_count: Tokens = 0
    thoughts_token_count: Tokens = 0
    total_token_count: Tokens = 0


class _Noted(Struct):
    kind: str | None = field(name="event.name", default=None)
    response_id: str | None = None
    model: str | None = None
    auth_type: str | None = None
    subagent_name: str | None = None
    input_token_count: Tokens = 0
    output_token_count: Tokens = 0
    cached_content_token_count: Tokens = 0
    thoughts_token_count: Tokens = 0
    total_token_count: Tokens = 0


class _Payload(Struct, rename="camel"):
    ui_event: _Noted | None = None


class _Line(Struct, rename="camel"):
    uuid: str | None = None
    session_id: str | None = None
    timestamp: str | int | None = None
    type: str | None = None
    subtype: str | None = None
    cwd: str | None = None
    model: str | None = None
    usage_metadata: _Metadata | None = None
    system_payload: Raw = Raw(b"{}")


_read_line, _read_payload = reader_of(_Line), reader_of(_Payload)


class QwenCode(Reader):
    # The input and output of the replies that were noted, and have not been seen in the chat.
    unmatched: list[tuple[int, int]] = field(default_factory=list)

    def read(self, line: bytes) -> Iterator[LoggedCall]:
        entry = _read_line(line)
        if entry.subtype == "ui_telemetry":
            noted = _read_payload(entry.system_payload).ui_event
            if noted and (noted.kind or "").endswith(".api_response"):
                if not noted.subagent_name:
                    self.unmatched = [*self.unmatched[-_UNMATCHED_MAX:], _sides(noted)]
                yield from _call(entry, noted)
        elif entry.type == "assistant" and (given := entry.usage_metadata):
            said = _Noted(
                input_token_count=given.prompt_token_count,
                output_token_count=given.candidates_token_count,
                cached_content_token_count=given.cached_content_token_count,
                thoughts_token_count=given.thoughts_token_count,
                total_token_count=given.total_token_count,
            )
            if _sides(said) in self.unmatched:
                self.unmatched.remove(_sides(said))
            else:
                yield from _call(entry, said)


def _sides(noted: _Noted) -> tuple[int, int]:
    return noted.input_token_count or 0, noted.output_token_count or 0


def _call(entry: _Line, noted: _Noted) -> Iterator[LoggedCall]:
    (prompt, output), thoughts = _sides(noted), noted.thoughts_token_count or 0
    # Gemini counts thoughts apart from the output, and the other protocols count them inside it.
    if noted.total_token_count == prompt + output + thoughts:
        output += thoughts
    usage = ReportedUsage(
        input_includes_cache=True,
        input_tokens=prompt,
        output_tokens=output,
        cache_read_input_tokens=noted.cached_content_token_count or 0,
        # Where the provider gives no figure, Qwen Code estimates one from the text.
        reasoning_tokens=min(thoughts, output),
    )
    # It logs no cache writes, for which the Gemini API and its own plan do not charge.
    if noted.auth_type not in ("gemini", "qwen-oauth"):
        usage.add_doubt("unknown_cache_writes")
    if usage.has_tokens:
        event = logged_event(
            "qwen-code",
            # A fork keeps both of these.
            derived_id("qwen", entry.uuid or entry.session_id, entry.timestamp),
            entry.timestamp,
            usage,
            provider=None,
            model=noted.model or entry.model,
            session=entry.session_id,
            response_id=noted.response_id,
        )
        event.subscription = noted.auth_type == "qwen-oauth" or None
        event.tags = {AGENT_TAG: agent} if (agent := name(noted.subagent_name)) else None
        yield LoggedCall(event, entry.cwd or "")

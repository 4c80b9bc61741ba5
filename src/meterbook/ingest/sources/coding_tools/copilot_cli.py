"""Copilot CLI records each call, and a session's running totals whenever it ends.

Older versions write only the totals. Whatever they hold beyond the calls is booked as a sum.
"""

from collections.abc import Iterator
from operator import add, sub

from msgspec import Raw, Struct, field

from meterbook.ingest.sources.coding_tools.logged_call import LoggedCall, Reader, logged_event
from meterbook.ingest.sources.fields import Tokens, derived_id, reader_of
from meterbook.protocols.usage import ReportedUsage

# Calls, input with the cache, output, cache reads, cache writes, and reasoning.
Counts = tuple[int, ...]
_NOTHING: Counts = (0,) * 6


class _Json(Struct, rename="camel"):
    pass


class _Accounting(_Json):
    source_session_id: str
    sequence: int


class _Usage(_Json):
    input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    cache_read_tokens: Tokens = 0
    cache_write_tokens: Tokens = 0
    reasoning_tokens: Tokens = 0
    model: str | None = None
    api_call_id: str | None = None
    is_byok: bool | None = None
    accounting: _Accounting | None = None

    def counts(self, calls: int | None) -> Counts:
        cache = (self.cache_read_tokens, self.cache_write_tokens)
        given = (calls, self.input_tokens, self.output_tokens, *cache, self.reasoning_tokens)
        return tuple(each or 0 for each in given)


class _Requests(_Json):
    count: Tokens = 0


class _Metrics(_Json):
    requests: _Requests = field(default_factory=_Requests)
    usage: _Usage = field(default_factory=_Usage)


class _Context(_Json):
    cwd: str | None = None


class _Data(_Context):
    session_id: str | None = None
    context: _Context | None = None
    usage: _Usage | None = None
    model_metrics: dict[str, _Metrics] | None = None


class _Line(_Json):
    type: str | None = None
    id: str | None = None
    timestamp: str | int | None = None
    data: Raw = Raw(b"{}")


_read_line, _read_data = reader_of(_Line), reader_of(_Data)


class CopilotCli(Reader):
    session: str | None = None
    folder: str = ""
    has_own_key: bool = False
    # By model, how much of the running totals has been given.
    counted: dict[str, Counts] = field(default_factory=dict)

    def read(self, line: bytes) -> Iterator[LoggedCall]:
        entry = _read_line(line)
        if entry.type in ("session.start", "session.resume", "session.context_changed"):
            data = _read_data(entry.data)
            self.session = data.session_id or self.session
            self.folder = (data.context or data).cwd or self.folder
        elif entry.type == "session.usage_record":
            if usage := _read_data(entry.data).usage:
                yield from self._record(entry, usage)
        elif entry.type == "session.shutdown":
            for model, metrics in (_read_data(entry.data).model_metrics or {}).items():
                yield from self._rest(entry, model, metrics.usage.counts(metrics.requests.count))

    def _record(self, entry: _Line, usage: _Usage) -> Iterator[LoggedCall]:
        model, counts = usage.model or "", usage.counts(1)
        self.has_own_key = bool(usage.is_byok)
        self.counted[model] = tuple(map(add, self.counted.get(model, _NOTHING), counts))
        # A fork's copy keeps the place that the call had in its first session.
        known = usage.accounting
        place = (known.source_session_id, known.sequence) if known else (entry.id, entry.timestamp)
        yield from self._call(
            derived_id("copilot", *place), entry, model, counts, usage.api_call_id
        )

    def _rest(self, entry: _Line, model: str, totals: Counts) -> Iterator[LoggedCall]:
        counted = self.counted.get(model, _NOTHING)
        self.counted[model] = tuple(map(max, counted, totals))
        rest = tuple(map(sub, self.counted[model], counted))
        event_id = derived_id("copilot", entry.id or self.session, entry.timestamp, model)
        for call in self._call(event_id, entry, model, rest, None):
            call.event.request_count, call.event.is_sum = rest[0] or None, not rest[0] or None
            yield call

    def _call(
        self, event_id: str, entry: _Line, model: str, counts: Counts, response_id: str | None
    ) -> Iterator[LoggedCall]:
        _, prompt, output, cache_read, cache_write, reasoning = counts
        usage = ReportedUsage(
            input_includes_cache=cache_read + cache_write <= prompt,
            input_tokens=prompt,
            output_tokens=output,
            cache_read_input_tokens=cache_read,
            cache_creation_input_tokens=cache_write,
            reasoning_tokens=reasoning,
        )
        if usage.has_tokens:
            event = logged_event(
                "copilot-cli",
                event_id,
                entry.timestamp,
                usage,
                provider=None if self.has_own_key else "github-copilot",
                model=model,
                session=self.session,
                response_id=response_id,
            )
            event.subscription = not self.has_own_key or None
            yield LoggedCall(event, self.folder)

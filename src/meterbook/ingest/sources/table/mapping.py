"""Which column, or which fixed value, gives each field of an event."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from functools import lru_cache

from meterbook.core.errors import BadInput

# These names are frozen with the recipe for ids. A column that a later version began to read
# would change its rows' ids, and book them a second time.
COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cached_input_tokens",
    "cache_creation_input_tokens",
    "cache_creation_1h_input_tokens",
    "reasoning_tokens",
    "total_tokens",
    "web_search_requests",
)
WHOLE_NUMBERS = (*COUNTS, "revision", "http_status_code")
TIMES = ("event_time", "occurred_at")
DURATIONS = ("ttft_ms", "latency_ms")
BOOLEANS = ("subscription", "generate", "input_includes_cache")
WORDS = ("request_status", "usage_quality", "currency")
MAY_BE_KEYS = ("virtual_key_id", "account_id", "credential_id")
NAMES = (
    *MAY_BE_KEYS,
    "org_id",
    "seat_id",
    "project",
    "app_slug",
    "provider_code",
    "protocol_type",
    "model",
    "requested_model",
    "service_tier",
    "request_path",
)
_OTHERS = (
    "billable_amount",
    "event_id",
    "request_id",
    "virtual_key_revision",
    "binding_id",
    "provider_id",
    "error_code",
    "error_message",
)
FIELDS = (*TIMES, *NAMES, *WHOLE_NUMBERS, *DURATIONS, *BOOLEANS, *WORDS, *_OTHERS)
# These stay out of a row's id, as do `tag.NAME` and `units.NAME`.
EXTRA_NUMBERS = ("request_count", "prompt_tokens_each")
EXTRA_NAMES = ("response_id", "session_id", "client")
_NESTED = re.compile(r"(?:(tag)s?|units)\.([a-z0-9_-]{1,64})")
_ALSO_CALLED = {
    "session": "session_id",
    "timestamp": "event_time",
    "org": "org_id",
    "account": "account_id",
    "seat": "seat_id",
    "key": "virtual_key_id",
    "alias": "requested_model",
    "provider": "provider_code",
    "upstream": "credential_id",
    "protocol": "protocol_type",
    "tier": "service_tier",
    "endpoint": "request_path",
    "outcome": "request_status",
    "cache_read_tokens": "cache_read_input_tokens",
    "cache_write_tokens": "cache_creation_input_tokens",
}


@lru_cache(maxsize=4_096)
def bare(name: str) -> str:
    """`Input Tokens`, `inputTokens` and `input_tokens` are one name."""
    return re.sub(r"[\s_-]+", "", name).casefold()


FIELD_BY_NAME = {bare(name): field for name, field in _ALSO_CALLED.items()}
FIELD_BY_NAME |= {bare(field): field for field in (*FIELDS, *EXTRA_NUMBERS, *EXTRA_NAMES)}


@lru_cache(maxsize=4_096)
def _field_of(name: str) -> str | None:
    if nested := _NESTED.fullmatch(name.casefold()):
        return f"{nested[1] or 'units'}.{nested[2]}"
    return FIELD_BY_NAME.get(bare(name))


def _field_named(option: str, name: str) -> str:
    if field := _field_of(name):
        return field
    close = get_close_matches(name, FIELDS, n=1)
    hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(FIELDS)}"
    raise BadInput(f"{option}: {name!r} is not a field; {hint}")


class FieldMap:
    def __init__(self, mapped: Mapping[str, str], fixed: Mapping[str, str]) -> None:
        self.mapped = {_field_named("--map", name): column for name, column in mapped.items()}
        self.fixed = {_field_named("--set", name): value for name, value in fixed.items()}
        if both := self.mapped.keys() & self.fixed.keys():
            raise BadInput(f"{min(both)}: is given by both --map and --set")
        self._last: tuple[tuple[str, ...], dict[str, str]] = ((), {})

    def is_header(self, cells: list[str]) -> bool:
        names = set(map(bare, cells))
        if self.mapped:
            return all(bare(column) in names for column in self.mapped.values())
        fields = {FIELD_BY_NAME.get(name) for name in names}
        return "event_time" in fields or not fields.isdisjoint(COUNTS)

    def columns_by_field(self, columns: Iterable[str]) -> dict[str, str]:
        columns = tuple(columns)
        if columns != self._last[0]:
            self._last = (columns, self._resolve(columns))
        return self._last[1]

    def check(self, columns: list[str]) -> list[str]:
        """Refuse a table that cannot give useful events. Return the columns that go unused."""
        found = self.columns_by_field(columns)
        listed = ", ".join(repr(column[:40]) for column in columns[:30] if column)
        for field, column in self.mapped.items():
            if field not in found:
                raise BadInput(f"--map: there is no column {column!r}; the file has {listed}")
        given = found.keys() | self.fixed.keys()
        if "event_time" not in given:
            raise BadInput(f"no column is the time; give --map event_time=COLUMN, from {listed}")
        unused = [column for column in columns if column and column not in found.values()]
        has_units = any(field.startswith("units.") for field in given)
        if unused and given.isdisjoint((*COUNTS, "billable_amount")) and not has_units:
            raise BadInput(f"no column has usage; give --map input_tokens=COLUMN, from {listed}")
        return unused

    def _resolve(self, columns: tuple[str, ...]) -> dict[str, str]:
        claimed = set(map(bare, self.mapped.values()))
        candidates: dict[str, list[str]] = {
            field: [c for c in columns if c == wanted]
            or [c for c in columns if bare(c) == bare(wanted)]
            for field, wanted in self.mapped.items()
        }
        for column in columns:
            field = _field_of(column)
            if field and field not in {*self.mapped, *self.fixed} and bare(column) not in claimed:
                candidates.setdefault(field, []).append(column)
        found = {}
        for field, names in candidates.items():
            exact = [name for name in names if bare(name) == bare(field)]
            if len(best := exact or names) > 1:
                raise BadInput(f"{field}: the columns {best[0]!r} and {best[1]!r} could both be it")
            if best:
                found[field] = best[0]
        return found

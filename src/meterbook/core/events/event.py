"""The usage event: one attempt at an upstream, as it travels on the wire."""

import re
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Literal, get_args

from msgspec import Meta, Struct

from meterbook.core.errors import BadInput
from meterbook.core.money import AMOUNT_MICROS_MAX
from meterbook.core.tags import TAGS_MAX
from meterbook.core.text import Id, Name
from meterbook.core.times import LAST_MS, parse_time
from meterbook.core.units import Quantity

YEAR_2000_MS = 946_684_800_000
BILLABLE_AMOUNT_MAX = 1_000_000
COUNT_MAX = 10**10
TEXT_LENGTH_MAX = 100
CONTEXT_PAIRS_MAX = 8
UNKNOWN_FIELDS_MAX = 16
IMPORT_ID = re.compile("^imp-[0-9a-f]{12}$")
# A table's row that has no id of its own gets one from its content, which a correction changes.
ROW_ID_PREFIX = "row-"
CodingTool = Literal[
    "claude-code",
    "codex",
    "gemini-cli",
    "opencode",
    "qwen-code",
    "pi",
    "copilot-cli",
    "kilo",
    "openclaw",
    "amp",
]
CODING_TOOLS: tuple[str, ...] = get_args(CodingTool)
GATEWAYS = ("proxy", "cliproxyapi", "litellm")
# From the nearest witness of a call to the farthest. Any other name ranks as `api`.
SOURCES = (*GATEWAYS, "api", "otel", "export", "table", *CODING_TOOLS, "otel-logs")

Count = Annotated[int, Meta(ge=0, le=COUNT_MAX)]
Sequence = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Time = Annotated[int | str, Meta(description="RFC 3339 or epoch milliseconds, from 2000 on")]
Duration = Annotated[float, Meta(ge=-(10**12), le=10**12)]
Size = Annotated[int, Meta(ge=1, le=COUNT_MAX)]
ShortText = Annotated[str, Meta(max_length=TEXT_LENGTH_MAX)]
PriceContext = Annotated[
    dict[ShortText, ShortText],
    Meta(max_length=CONTEXT_PAIRS_MAX, description="What else decides the rates, by name"),
]
UnknownFields = Annotated[
    list[ShortText], Meta(max_length=UNKNOWN_FIELDS_MAX, description="Counts that were not read")
]
Hold = Annotated[
    int, Meta(ge=0, le=AMOUNT_MICROS_MAX, description="Set by the proxy: the most it may cost")
]
Charged = Annotated[
    int, Meta(ge=0, le=AMOUNT_MICROS_MAX, description="Set by `meterbook import`, from other books")
]
ImportId = Annotated[
    str, Meta(pattern=IMPORT_ID.pattern, max_length=16, description="Set by `meterbook import`")
]


class UsageEvent(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One execution. Null means absent; fields not named here are kept in the raw copy."""

    event_id: Id
    org_id: Id
    event_time: Time
    request_status: Id
    revision: Sequence | None = None
    occurred_at: Time | None = None
    request_id: Name | None = None

    account_id: Name | None = None
    seat_id: Name | None = None
    virtual_key_id: Name | None = None
    virtual_key_revision: Name | int | None = None
    binding_id: Name | None = None
    credential_id: Name | None = None
    provider_id: Name | None = None

    provider_code: Name | None = None
    protocol_type: Name | None = None
    model: Name | None = None
    requested_model: Name | None = None
    service_tier: Name | None = None
    request_path: Name | None = None
    project: Name | None = None
    app_slug: Name | None = None
    subscription: bool | None = None

    http_status_code: Annotated[int, Meta(ge=-1, le=9_999)] | None = None
    error_code: str | int | None = None
    error_message: str | None = None
    generate: bool | None = None
    ttft_ms: Duration | None = None
    latency_ms: Duration | None = None

    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_read_input_tokens: Count | None = None
    cached_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    cache_creation_1h_input_tokens: Count | None = None
    reasoning_tokens: Count | None = None
    total_tokens: Count | None = None
    web_search_requests: Count | None = None
    input_includes_cache: bool | None = None
    usage_quality: Literal["partial", "inconsistent", "measured", "unmeasured", ""] | None = None
    completion: str | None = None

    billable_amount: Decimal | None = None
    currency: Name | None = None
    content_hash: str | None = None
    source_id: Name | None = None
    source_seq: Sequence | None = None

    virtual_key_hash: str | None = None
    real_key_hash: str | None = None
    quota_headers: dict[str, str] | None = None

    # From here on, a field in another shape is left out, and does not reject the event.
    units: Annotated[dict[str, Quantity], Meta(description="Beside the tokens")] | None = None
    price_context: PriceContext | None = None
    unknown_usage_fields: UnknownFields | None = None
    is_superseded: Annotated[bool, Meta(description="Other events now hold its usage")] | None = (
        None
    )
    request_count: Annotated[Size, Meta(description="Above 1, a sum of so many")] | None = None
    is_sum: Annotated[bool, Meta(description="A sum of an unknown number of calls")] | None = None
    prompt_tokens_each: Annotated[Size, Meta(description="Decides a sum's band")] | None = None
    response_id: Annotated[Name, Meta(description="The provider's id of the reply")] | None = None
    source: Annotated[Name, Meta(description="The kind of witness; `api` by default")] | None = None
    session_id: Annotated[Name, Meta(description="The run or conversation")] | None = None
    client: Annotated[Name, Meta(description="The program that made the call")] | None = None
    tags: Annotated[dict[str, Name], Meta(max_length=TAGS_MAX)] | None = None
    hold_micros: Hold | None = None
    import_id: ImportId | None = None
    charged_micros: Charged | None = None


def source_of(event: UsageEvent) -> str:
    return event.source or "api"


def charged_elsewhere(event: UsageEvent | None) -> int | None:
    """The amount of a call that is imported from other books. `billable_amount` is its cost."""
    return event.charged_micros if event and event.import_id else None


def times_of(event: UsageEvent) -> tuple[int, int]:
    """The event's `event_time` and `occurred_at`, in milliseconds."""
    event_ms = event.event_time
    if type(event_ms) is not int or not YEAR_2000_MS <= event_ms <= LAST_MS:
        event_ms = _instant("event_time", event_ms)
    if not event.occurred_at or event.occurred_at == event.event_time:
        return event_ms, event_ms
    return event_ms, _instant("occurred_at", event.occurred_at)


# A page asks for the times of each of its events more than once.
@lru_cache(maxsize=16_384)
def _instant(field: str, value: int | str) -> int:
    if not value:
        raise BadInput(f"{field}: is required")
    instant_ms = parse_time(field, value)
    if instant_ms < YEAR_2000_MS:
        raise BadInput(f"{field}: is before the year 2000 (a number counts milliseconds)")
    return instant_ms

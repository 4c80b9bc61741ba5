"""One attempt at an upstream, as the projector has decided it."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

from meterbook.core.dimensions import Dimensions
from meterbook.core.events.usage import Usage
from meterbook.core.tags import SESSION, TAG_PREFIX, tags_in

# Why an execution is in no total.
Exclusion = Literal["", "held", "dismissed", "non_generation", "canary", "duplicate", "undone"]
# Another witness of the same call counts in its place, or its import has been undone.
SetAside = Literal["", "duplicate", "undone"]
Review = Literal["", "open", "resolved", "dismissed"]
# Where the settled amount came from. An unmeasured or rejected execution needs no price.
PricedBy = Literal["", "reported", "converted", "rates", "unpriced"]


class Verdict(NamedTuple):
    anomaly_type: str
    anomaly_reason: str
    billing_scope: str
    user_usage_scope: str
    completion_source: str
    quality_status: str
    control_event_id: str


class Execution(Struct, gc=False):
    dimensions: Dimensions
    usage: Usage
    verdict: Verdict
    fact_id: int  # the `ods_id` of the first revision projected
    org_id: str
    event_id: str
    request_id: str
    reported_account: str
    event_time: int
    occurred_ms: int
    generate: bool
    revision: int = 0
    http_status: str = ""
    error_class: str = ""
    error_code: str = ""
    ttft_ms: int = 0
    latency_ms: int = 0
    had_usage: bool = False
    sampled: bool = False
    priced_by: PricedBy = ""
    # This is 0 until rates are first found. Later revisions keep them.
    card_id: int = 0
    # This is empty until reported dollars are first converted. Later revisions keep it.
    exchange_rate: str = ""
    # As JSON, what decides its rates beside its dimensions. It is empty for nearly every call.
    price_context: str = ""
    # Why the amount is approximate, or empty if it is exact.
    doubt: str = ""
    settled_micros: int = 0
    # The multiplier that made that amount of the cost, or empty for none; and how much it added.
    markup: str = ""
    markup_micros: int = 0
    refunded_micros: int = 0
    exclusion: Exclusion = ""
    review: Review = ""
    claim_json: str = ""  # what the event said of its owner, kept while a review is open
    # This is 0 until the execution first counts. After that, it and `request_ms` never change.
    request_no: int = 0
    request_ms: int = 0
    response_id: str = ""
    session: str = ""
    tags: str = ""  # in their stored form
    # The project, session and tags that it has from other witnesses: names, with commas between.
    borrowed: str = ""
    set_aside: SetAside = ""
    import_id: str = ""
    # If it has units: as JSON, the exact micros of each kind, by which its spend is split.
    kinds_json: str = ""

    @property
    def net_micros(self) -> int:
        return 0 if self.exclusion else max(0, self.settled_micros - self.refunded_micros)

    @property
    def is_decided(self) -> bool:
        return self.review in ("resolved", "dismissed")

    @property
    def has_price(self) -> bool:
        return self.priced_by not in ("", "unpriced")

    @property
    def cost_micros(self) -> int:
        return 0 if self.exclusion else self.settled_micros - self.markup_micros


def labels_of(execution: Execution, unit: str = "") -> tuple[Any, ...]:
    """Its org, then its value for each of `LABELS` and `TAG_LABELS`."""
    e, verdict = execution, execution.verdict
    return (
        e.org_id,
        *e.dimensions,
        unit,
        verdict.billing_scope,
        verdict.user_usage_scope,
        e.error_class,
        e.http_status,
        e.session,
        e.tags,
    )


def value_of(execution: Execution, dimension: str) -> str:
    """`dimension` may also be `session` or `tag.NAME`."""
    if dimension.startswith(TAG_PREFIX):
        return tags_in(execution.tags).get(dimension.removeprefix(TAG_PREFIX), "")
    return execution.session if dimension == SESSION else getattr(execution.dimensions, dimension)

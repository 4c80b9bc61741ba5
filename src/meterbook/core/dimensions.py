"""What usage can be filtered and grouped by. Each dimension is declared here, and only here."""

from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple, get_type_hints

from meterbook.core.events.event import UsageEvent, source_of

OUTCOMES = ("success", "failed", "canceled", "rejected")
PLANS = ("api", "subscription")
ORG_ACCOUNT = ""
# As an org or a key, it marks the probes that a sender makes of the pipeline.
CANARY = "__canary__"
DEFAULT_ORG = "default"
# It is filtered and grouped by like a dimension, and stands for its accounts.
TEAM = "team"


class Dimension(NamedTuple):
    # Reads the value from an event. It is None if the projector decides the value.
    read: Callable[[UsageEvent], str | None] | None = None
    # What a token with the role `user` may do with it. Each step includes the one before.
    users: Literal["nothing", "filter", "group"] = "filter"
    # Senders choose its values freely, so rollups keep only a limited number of them apart.
    is_bounded: bool = False
    # If these are given, it has no other values.
    choices: tuple[str, ...] = ()


class Dimensions(NamedTuple):
    """An execution's value for each dimension. The tables' columns have these names."""

    account: Annotated[str, Dimension()]
    seat: Annotated[str, Dimension()]
    key: Annotated[str, Dimension(lambda e: e.virtual_key_id, "group")]
    model: Annotated[str, Dimension(lambda e: e.model, "group", is_bounded=True)]
    alias: Annotated[str, Dimension(lambda e: e.requested_model, is_bounded=True)]
    project: Annotated[str, Dimension(lambda e: e.project or e.app_slug, "group", is_bounded=True)]
    plan: Annotated[str, Dimension(lambda e: PLANS[bool(e.subscription)], choices=PLANS)]
    provider: Annotated[str, Dimension(lambda e: e.provider_code)]
    upstream: Annotated[str, Dimension(users="nothing")]
    protocol: Annotated[str, Dimension(lambda e: e.protocol_type, "group")]
    tier: Annotated[str, Dimension(lambda e: e.service_tier)]
    endpoint: Annotated[str, Dimension(lambda e: e.request_path, is_bounded=True)]
    outcome: Annotated[str, Dimension(choices=OUTCOMES)]
    source: Annotated[str, Dimension(source_of, "group")]
    client: Annotated[str, Dimension(lambda e: e.client, "group", is_bounded=True)]


DIMENSIONS: dict[str, Dimension] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Dimensions, include_extras=True).items()
}
BOUNDED = tuple(name for name, each in DIMENSIONS.items() if each.is_bounded)
HIDDEN_FROM_USERS = tuple(name for name, each in DIMENSIONS.items() if each.users == "nothing")
USERS_MAY_GROUP_BY = tuple(name for name, each in DIMENSIONS.items() if each.users == "group")
# All the text that an execution is counted under. Only a line of one unit's spend has a `unit`.
LABELS = (*DIMENSIONS, "unit", "billing_scope", "user_usage_scope", "error_class", "http_status")

# A line of the log has these too. They are stored apart from the labels, and no rollup has them.
TAG_LABELS = ("session", "tags")

_READERS = [(name, each.read) for name, each in DIMENSIONS.items()]


def dimensions_of(event: UsageEvent, **decided: str) -> Dimensions:
    """`decided` has a value for each dimension that is not read from the event."""
    return Dimensions._make([(read(event) or "") if read else decided[n] for n, read in _READERS])

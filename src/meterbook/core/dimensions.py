"""What usage can be filtered and grouped by. The tables' columns are made from these names."""

from typing import NamedTuple


class Dimensions(NamedTuple):
    account: str
    seat: str
    key: str
    model: str
    alias: str
    project: str
    plan: str
    provider: str
    upstream: str
    protocol: str
    tier: str
    endpoint: str
    outcome: str


DIMENSIONS = Dimensions._fields
# All the text that an execution is counted under.
LABELS = (*DIMENSIONS, "billing_scope", "user_usage_scope", "error_class", "http_status")
# Senders choose these freely, so the log bounds how many values each can take.
FREE_TEXT_DIMENSIONS = ("model", "alias", "project", "endpoint")
OUTCOMES = ("success", "failed", "canceled", "rejected")
PLANS = ("api", "subscription")
ORG_ACCOUNT = ""
# As an org or a key, it marks the probes that a sender makes of the pipeline.
CANARY = "__canary__"
DEFAULT_ORG = "default"

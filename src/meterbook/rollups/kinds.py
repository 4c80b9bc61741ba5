"""The five rollups, each declared as the cuts of the log that it keeps.

A cut's number is stored. To change a rollup's cuts is to raise its version.
"""

from meterbook.calendar import Grain
from meterbook.db import schema
from meterbook.rollups.additive import Additive
from meterbook.rollups.latency import Latency
from meterbook.rollups.rollup import Cut, Rollup

_DOWN_TO_MINUTES: tuple[Grain, ...] = ("day", "hour", "minute")

MONEY_OVERVIEW = Additive(
    "money_overview",
    version=1,
    table=schema.money_overview,
    cuts=(
        Cut(0, ()),
        Cut(1, ("plan", "outcome", "tier")),
        Cut(2, ("provider", "protocol", "endpoint")),
        Cut(3, ("model",)),
        Cut(4, ("alias",)),
        Cut(5, ("project",)),
        Cut(6, ("upstream",)),
        Cut(7, ("account", "key")),
        Cut(8, ("account", "seat", "protocol", "billing_scope", "user_usage_scope")),
        Cut(9, ("account", "key", "model")),
        Cut(10, ("plan",), "booked"),
        Cut(11, ("account", "key"), "booked"),
        Cut(12, ("model",), "booked"),
        Cut(13, ("project",), "booked"),
    ),
)
REQUEST_HEALTH = Additive(
    "request_health",
    version=1,
    table=schema.request_health,
    cuts=(
        Cut(0, ("provider", "outcome", "error_class", "http_status")),
        Cut(1, ("model", "outcome", "error_class", "http_status")),
        Cut(2, ("upstream", "outcome", "error_class", "http_status")),
    ),
)
ACTIVITY = Additive(
    "activity",
    version=1,
    table=schema.activity,
    cuts=(Cut(0, (), grains=_DOWN_TO_MINUTES), Cut(1, ("account", "key"))),
)
LATENCY = Latency(
    "latency",
    version=1,
    table=schema.latency,
    cuts=(Cut(0, ()), Cut(1, ("model",)), Cut(2, ("upstream",))),
)
IDENTITY = Additive(
    "identity",
    version=1,
    table=schema.identity,
    cuts=(
        Cut(0, ("provider",)),
        Cut(1, ("model",)),
        Cut(2, ("account", "key")),
        Cut(3, ("upstream",)),
    ),
)

ROLLUPS: tuple[Rollup, ...] = (MONEY_OVERVIEW, REQUEST_HEALTH, ACTIVITY, LATENCY, IDENTITY)

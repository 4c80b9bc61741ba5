"""The five rollups, each declared as the cuts of the log that it keeps.

A cut's number is stored. To change a rollup's cuts takes a migration, which empties its table
and sets its checkpoint to 0 and the new version.
"""

from meterbook.core.calendar import Grain
from meterbook.reports.rollups.additive import Additive
from meterbook.reports.rollups.latency import Latency
from meterbook.reports.rollups.rollup import Cut, Rollup
from meterbook.storage import schema

_DOWN_TO_MINUTES: tuple[Grain, ...] = ("day", "hour", "minute")
# An hour has nearly as many rows of a wide cut as it has calls. The log serves part of a day.
_DAYS: tuple[Grain, ...] = ("day",)

MONEY_OVERVIEW = Additive(
    "money_overview",
    version=1,
    table=schema.money_overview,
    cuts=(
        Cut(0, (), grains=_DOWN_TO_MINUTES),
        Cut(1, ("plan", "outcome", "tier")),
        Cut(2, ("provider", "protocol", "endpoint")),
        Cut(3, ("model",)),
        Cut(4, ("alias",), grains=_DAYS),
        Cut(5, ("project",)),
        Cut(6, ("upstream",)),
        Cut(7, ("account", "key")),
        Cut(8, ("account", "seat", "protocol", "billing_scope", "user_usage_scope"), grains=_DAYS),
        Cut(9, ("account", "key", "model"), grains=_DAYS),
        Cut(10, ("plan",), "booked"),
        Cut(11, ("account", "key"), "booked"),
        Cut(12, ("model",), "booked", grains=_DAYS),
        Cut(13, ("project",), "booked", grains=_DAYS),
    ),
)
REQUEST_HEALTH = Additive(
    "request_health",
    version=1,
    table=schema.request_health,
    cuts=(
        Cut(0, ("provider", "outcome", "error_class", "http_status")),
        Cut(1, ("model", "outcome", "error_class", "http_status"), grains=_DAYS),
        Cut(2, ("upstream", "outcome", "error_class", "http_status"), grains=_DAYS),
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
    cuts=(Cut(0, ()), Cut(1, ("model",), grains=_DAYS), Cut(2, ("upstream",), grains=_DAYS)),
)
IDENTITY = Additive(
    "identity",
    version=1,
    table=schema.identity,
    cuts=(
        Cut(0, ("provider",)),
        Cut(1, ("model",), grains=_DAYS),
        Cut(2, ("account", "key"), grains=_DAYS),
        Cut(3, ("upstream",), grains=_DAYS),
    ),
)

ROLLUPS: tuple[Rollup, ...] = (MONEY_OVERVIEW, REQUEST_HEALTH, ACTIVITY, LATENCY, IDENTITY)

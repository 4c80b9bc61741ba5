"""The five rollups, each declared as the groupings of the log that it keeps.

A grouping's number is stored. To change them takes a migration, which empties its table
and sets its checkpoint to 0 and the new version.
"""

from meterbook.core.calendar import Grain
from meterbook.reports.rollups.additive import Additive
from meterbook.reports.rollups.latency import Latency
from meterbook.reports.rollups.rollup import Grouping, Rollup
from meterbook.storage.schema import activity, identity, latency, money_overview, request_health

_DOWN_TO_MINUTES: tuple[Grain, ...] = ("day", "hour", "minute")
# An hour has nearly as many rows of a wide grouping as it has calls. The log serves part of a day.
_DAYS: tuple[Grain, ...] = ("day",)

MONEY_OVERVIEW = Additive(
    "money_overview",
    version=1,
    table=money_overview,
    groupings=(
        Grouping(0, (), grains=_DOWN_TO_MINUTES, has_old_days=True),
        Grouping(1, ("plan", "outcome", "tier"), has_old_days=True),
        Grouping(2, ("provider", "protocol", "endpoint")),
        Grouping(3, ("model",), has_old_days=True),
        Grouping(4, ("alias",), grains=_DAYS),
        Grouping(5, ("project",), has_old_days=True),
        Grouping(6, ("upstream",)),
        Grouping(7, ("account", "key"), has_old_days=True),
        Grouping(
            8, ("account", "seat", "protocol", "billing_scope", "user_usage_scope"), grains=_DAYS
        ),
        Grouping(9, ("account", "key", "model"), grains=_DAYS),
        Grouping(10, ("plan",), "booked", has_old_days=True),
        Grouping(11, ("account", "key"), "booked", has_old_days=True),
        Grouping(12, ("model",), "booked", grains=_DAYS),
        Grouping(13, ("project",), "booked", grains=_DAYS),
    ),
)
REQUEST_HEALTH = Additive(
    "request_health",
    version=1,
    table=request_health,
    groupings=(
        Grouping(0, ("provider", "outcome", "error_class", "http_status")),
        Grouping(1, ("model", "outcome", "error_class", "http_status"), grains=_DAYS),
        Grouping(2, ("upstream", "outcome", "error_class", "http_status"), grains=_DAYS),
    ),
)
ACTIVITY = Additive(
    "activity",
    version=1,
    table=activity,
    # Activity by the hour or the day is read from `money_overview`.
    groupings=(Grouping(0, (), grains=("minute",)),),
)
LATENCY = Latency(
    "latency",
    version=1,
    table=latency,
    groupings=(
        Grouping(0, (), has_old_days=True),
        Grouping(1, ("model",), grains=_DAYS),
        Grouping(2, ("upstream",), grains=_DAYS),
    ),
)
IDENTITY = Additive(
    "identity",
    version=1,
    table=identity,
    groupings=(
        Grouping(0, ("provider",)),
        Grouping(1, ("model",), grains=_DAYS),
        Grouping(2, ("account", "key"), grains=_DAYS),
        Grouping(3, ("upstream",), grains=_DAYS),
    ),
)

ROLLUPS: tuple[Rollup, ...] = (MONEY_OVERVIEW, REQUEST_HEALTH, ACTIVITY, LATENCY, IDENTITY)

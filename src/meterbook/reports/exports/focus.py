"""The providers' cost, in the FinOps Foundation's FOCUS format, version 1.2.

A row is one UTC day of one account's, project's and model's usage. Usage on a subscription was
never billed by the call, so only its list cost is given.
"""

from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal

import msgspec
from msgspec import structs

from meterbook.books.owners.directory import names_of_kind
from meterbook.core.calendar import calendar_for, range_of
from meterbook.core.measures import Sums
from meterbook.core.money import from_micros
from meterbook.core.times import DAY_MS, to_datetime
from meterbook.reports.exports.formats import Sheet
from meterbook.reports.rollups.kinds import MONEY_OVERVIEW
from meterbook.reports.stats.planner import aggregate
from meterbook.reports.stats.query import Query
from meterbook.storage.database import Database

_BY = ("account", "team", "project", "provider", "model", "plan")
_DAYS_AT_ONCE = 7
_TEXTS = (
    "BillingAccountId BillingAccountName BillingCurrency ChargeCategory ChargeClass "
    "ChargeDescription ChargeFrequency ConsumedUnit InvoiceId InvoiceIssuerName PricingUnit "
    "ProviderName PublisherName ServiceCategory ServiceName ServiceSubcategory SubAccountId "
    "SubAccountName Tags x_Model x_Plan"
)
_COLUMNS: dict[str, type] = {
    **{f"{p}Period{end}": datetime for p in ("Billing", "Charge") for end in ("Start", "End")},
    **{f"{kind}Cost": Decimal for kind in ("Billed", "Effective", "Contracted", "List")},
    **dict.fromkeys(("ConsumedQuantity", "PricingQuantity"), Decimal),
    **dict.fromkeys(_TEXTS.split(), str),
    **dict.fromkeys(("x_Requests", "x_Unpriced", "x_Unmeasured", "x_Approximate"), int),
}


def focus_sheet(db: Database, query: Query) -> Sheet:
    rows = ([row.get(name) for name in _COLUMNS] for row in _rows(db, query))
    return Sheet(_COLUMNS, rows, is_for_programs=True)


def _rows(db: Database, query: Query) -> Iterator[dict[str, object]]:
    org_id, utc = query.org_ids[0], calendar_for("UTC")
    with db.read() as tx:
        names = names_of_kind(tx, org_id, "account")
    step_ms = _DAYS_AT_ONCE * DAY_MS
    for start_ms in range(query.start_ms - query.start_ms % DAY_MS, query.end_ms, step_ms):
        within = max(start_ms, query.start_ms), min(start_ms + step_ms, query.end_ms)
        part = structs.replace(query, start_ms=within[0], end_ms=within[1], calendar=utc)
        with db.read() as tx:
            table = aggregate(tx, part, MONEY_OVERVIEW, "day", _BY)
        for (day_ms, *values), sums in sorted(table.sums.items(), key=lambda row: row[0]):
            if sums.executions or sums.cost_micros:
                row = dict(zip(_BY, values, strict=True))
                row["name"] = names.get(row["account"], "")
                yield _row(query, day_ms, row, sums)


def _row(query: Query, day_ms: int, of: dict[str, str], sums: Sums) -> dict[str, object]:
    month = range_of(f"{to_datetime(day_ms):%Y-%m}", calendar_for("UTC"))
    cost, provider = from_micros(sums.cost_micros), of["provider"] or "Unknown"
    paid = cost if of["plan"] == "api" else from_micros(0)
    quantity, unit = (
        (sums.total_tokens, "Tokens") if sums.total_tokens else (sums.requests, "Requests")
    )
    tags = {name: of[name] for name in ("team", "project") if of[name]}
    return {
        "BillingPeriodStart": to_datetime(month[0]),
        "BillingPeriodEnd": to_datetime(month[1]),
        "ChargePeriodStart": to_datetime(day_ms),
        "ChargePeriodEnd": to_datetime(day_ms + DAY_MS),
        **dict.fromkeys(("BilledCost", "EffectiveCost", "ContractedCost"), paid),
        "ListCost": cost,
        **dict.fromkeys(("ConsumedQuantity", "PricingQuantity"), from_micros(quantity * 10**6)),
        **dict.fromkeys(("ConsumedUnit", "PricingUnit"), unit),
        **dict.fromkeys(("BillingAccountId", "BillingAccountName"), query.org_ids[0]),
        "BillingCurrency": query.installation.currency,
        "ChargeCategory": "Usage",
        "ChargeDescription": of["model"] or "Unknown model",
        "ChargeFrequency": "Usage-Based",
        **dict.fromkeys(("InvoiceIssuerName", "ProviderName", "PublisherName"), provider),
        "ServiceCategory": "AI and Machine Learning",
        "ServiceName": f"{provider} API",
        "ServiceSubcategory": "Generative AI",
        "SubAccountId": of["account"] or None,
        "SubAccountName": of["name"] or of["account"] or None,
        "Tags": msgspec.json.encode(tags).decode() if tags else None,
        "x_Model": of["model"] or None,
        "x_Plan": of["plan"],
        "x_Requests": sums.requests,
        "x_Unpriced": sums.unpriced,
        "x_Unmeasured": sums.unmeasured,
        "x_Approximate": sums.approximate,
    }

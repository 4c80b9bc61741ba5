"""The kinds of bill that are known by their header."""

from typing import NamedTuple

from meterbook.ingest.sources.table.mapping import bare


class BillLayout(NamedTuple):
    """Each part is some columns, with "|" between them. The first that is not empty is read."""

    name: str
    day: str
    amount: str
    label: str
    currency: str = ""
    provider: str = ""
    # What holds if no column says otherwise.
    usual_currency: str = ""
    usual_provider: str = ""


LAYOUTS = (
    BillLayout(
        "anthropic", "usage_date_utc", "cost_usd", "model|cost_type", "", "", "USD", "anthropic"
    ),
    BillLayout(
        "openai",
        "start_time_iso|start_time",
        "amount_value",
        "line_item",
        "amount_currency",
        "",
        "USD",
        "openai",
    ),
    BillLayout(
        "focus",
        "ChargePeriodStart",
        "BilledCost",
        "x_Model|ChargeDescription|ServiceName",
        "BillingCurrency",
        "ServiceProviderName|ProviderName",
    ),
    BillLayout("table", "day|date", "amount|cost", "model", "currency", "provider"),
)


def bill_layout_of(header: list[str]) -> BillLayout | None:
    names = set(map(bare, header))

    def has(columns: str) -> bool:
        return not names.isdisjoint(map(bare, columns.split("|")))

    return next((each for each in LAYOUTS if has(each.day) and has(each.amount)), None)

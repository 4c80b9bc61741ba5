"""What the company's admin did: budgets, keys, an import, a provider's bill and a closed month."""

from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal

from meterbook.books.admin.bills import store_bill
from meterbook.books.admin.budgets import BudgetRequest, set_budget
from meterbook.books.admin.closing import CloseRequest, close_month
from meterbook.books.admin.issuing import KeyRequest, issue_key
from meterbook.core.budgets.budget import Period
from meterbook.core.calendar import calendar_for, range_of
from meterbook.core.dimensions import DEFAULT_ORG
from meterbook.core.events.event import UsageEvent
from meterbook.core.money import MICROS_PER_UNIT, from_micros
from meterbook.core.paging import Paging
from meterbook.core.scope import SERVICE
from meterbook.core.times import DAY_MS, to_datetime
from meterbook.ingest.sources.bills.bill import Bill
from meterbook.ops.demo import company
from meterbook.ops.importing.history import Description, describe_import
from meterbook.ops.importing.summary import Summary
from meterbook.reports.budgets.status import list_budgets
from meterbook.reports.reconciling.booked import by_utc_day
from meterbook.storage.database import Database

_IMPORT_ID = "imp-5a3b1e000001"
_IMPORTED_DAYS = range(3, 10)


def set_budgets(db: Database, now_ms: int) -> None:
    """One of them is nearly spent. It also issues a few keys."""

    def set_limit(
        name: str, period: Period, units: int, each: str | None = None, **where: list[str]
    ) -> None:
        budget = BudgetRequest(
            period=period,
            action="block" if each or where else "alert",
            limit_micros=units * MICROS_PER_UNIT,
            each=each,
            where=where,
        )
        set_budget(db, SERVICE, name, budget)

    set_limit("research-trial", "total", 1, project=["research"])
    spent = list_budgets(db, SERVICE, None, Paging(), now_ms).items[0].spent_micros or 0
    set_limit(
        "research-trial", "total", spent * 100 // 94 // MICROS_PER_UNIT + 1, project=["research"]
    )
    set_limit("company", "month", 1_000)
    set_limit("people", "month", 200, each="account")
    for request in (
        KeyRequest(account_id=company.USER, name="Sample laptop", models=["claude-*"]),
        KeyRequest(account_id="support-bot", name="Sample help desk", rpm=600),
    ):
        issue_key(db, SERVICE, request, lambda: now_ms)


def imported_calls(began_ms: int) -> Iterator[UsageEvent]:
    for days_ago in _IMPORTED_DAYS:
        yield UsageEvent(
            event_id=f"sample-imported-{days_ago}",
            org_id=DEFAULT_ORG,
            event_time=began_ms - days_ago * DAY_MS,
            request_status="success",
            import_id=_IMPORT_ID,
            source="table",
            account_id="analyst-2",
            project="research",
            provider_code="openai",
            protocol_type="openai",
            model="gpt-5-mini",
            input_tokens=40_000 * days_ago,
            output_tokens=6_000,
        )


def end_months(db: Database, began_ms: int) -> None:
    """Last month is left open, so that there is one to close."""
    first_ms, last_ms = (began_ms - _IMPORTED_DAYS[end] * DAY_MS for end in (-1, 0))
    summary = Summary(
        name="sample-notebook.csv", format="table", first_ms=first_ms, last_ms=last_ms
    )
    describe_import(db, SERVICE, Description(summary, _IMPORT_ID))
    last_month = (to_datetime(began_ms).replace(day=1) - timedelta(days=1)).replace(day=1)
    within, bill = range_of(f"{last_month:%Y-%m}", calendar_for("UTC")), Bill()
    with db.read() as tx:
        booked = list(by_utc_day(tx, DEFAULT_ORG, within, ("plan", "provider", "model")))
    for (day_ms, plan, provider, model), figures in booked:
        if (plan, provider) == ("api", "anthropic"):
            bill.add(provider, day_ms, model, round(from_micros(figures.micros), 2))
    bill.add("anthropic", within[0] + 11 * DAY_MS, "Code execution", Decimal("0.85"))
    store_bill(db, SERVICE, DEFAULT_ORG, "", bill)
    month = f"{last_month - timedelta(days=1):%Y-%m}"
    close_month(db, SERVICE, CloseRequest(month), lambda: began_ms)

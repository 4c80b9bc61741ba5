"""The company's budgets, one of them nearly spent, and a few issued keys."""

from meterbook.books.admin.budgets import BudgetRequest, set_budget
from meterbook.books.admin.issuing import KeyRequest, issue_key
from meterbook.core.budgets.budget import Period
from meterbook.core.money import MICROS_PER_UNIT
from meterbook.core.paging import Paging
from meterbook.core.scope import SERVICE
from meterbook.ops.demo import company
from meterbook.reports.budgets.status import list_budgets
from meterbook.storage.database import Database


def set_up(db: Database, now_ms: int) -> None:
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
